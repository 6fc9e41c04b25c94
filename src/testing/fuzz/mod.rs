//! A target for each parser. None may panic, hang or allocate by a length that it has not checked,
//! whatever its input. `tests/fuzz/run` drives them with libFuzzer, and the tests with a fixed
//! seed.

mod batches;
mod kafka_files;
mod properties;
mod requests;
mod sasl;
pub mod state_logs;

use crate::storage::fuzz as storage;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Returns valid inputs, for the fuzzer to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 8] = [
    Target { name: "requests", run: requests::run, samples: requests::samples },
    Target { name: "batches", run: batches::run, samples: batches::samples },
    Target { name: "indexes", run: storage::segment, samples: storage::segment_samples },
    Target { name: "journal", run: storage::journal, samples: storage::journal_samples },
    Target { name: "catalog", run: state_logs::run, samples: state_logs::samples },
    Target { name: "properties", run: properties::run, samples: properties::samples },
    Target { name: "sasl", run: sasl::run, samples: sasl::samples },
    Target { name: "kafka", run: kafka_files::run, samples: kafka_files::samples },
];

#[cfg(test)]
mod tests {
    use super::TARGETS;

    fn mutate(input: &mut Vec<u8>, rng: &mut fastrand::Rng) {
        let at = rng.usize(..=input.len());
        let span = at..input.len().min(at + rng.usize(..9));
        match rng.u8(..8) {
            0 => input.truncate(at),
            1 => drop(input.drain(span)),
            2 => drop(input.splice(at..at, input[span].to_vec())),
            3 => input[span].fill([0, 0x7f, 0x80, 0xff][rng.usize(..4)]),
            _ => input.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }

    #[test]
    fn no_parser_panics_on_its_samples_or_their_mutations() {
        for target in TARGETS {
            let samples = (target.samples)();
            let mut rng = fastrand::Rng::with_seed(0);
            samples.iter().for_each(|sample| (target.run)(sample));
            for _ in 0..2000 {
                let mut input = rng.choice(&samples).expect("it has samples").clone();
                (0..rng.u8(1..5)).for_each(|_| mutate(&mut input, &mut rng));
                let outcome = std::panic::catch_unwind(|| (target.run)(&input));
                assert!(outcome.is_ok(), "{} fails on {input:?}", target.name);
            }
        }
    }
}
