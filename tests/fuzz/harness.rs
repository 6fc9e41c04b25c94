//! libFuzzer's way in. `tests/fuzz/run` builds it with `--cfg fuzzing`, and names the target and the
//! corpus in the environment.

#![cfg_attr(fuzzing, no_main)]

#[cfg(not(fuzzing))]
fn main() {
    eprintln!("run tests/fuzz/run");
    std::process::exit(2);
}

#[cfg(fuzzing)]
mod target {
    use std::env::var;
    use std::sync::LazyLock;

    use sapwood::fuzz::{TARGETS, Target};

    static TARGET: LazyLock<Target> = LazyLock::new(|| {
        let name = var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
        TARGETS.into_iter().find(|it| it.name == name).expect("there is such a target")
    });

    fn write_samples() {
        let corpus = var("FUZZ_CORPUS").expect("FUZZ_CORPUS is set");
        for (number, sample) in (TARGET.samples)().into_iter().enumerate() {
            std::fs::write(format!("{corpus}/sample-{number}"), sample).expect("it is writable");
        }
    }

    libfuzzer_sys::fuzz_target!(init: write_samples(), |input: &[u8]| (TARGET.run)(input));
}
