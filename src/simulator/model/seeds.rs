//! Running seeds, on every CPU.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;

use super::Verdict;
use super::lives::simulate;
use crate::clock::in_simulated_time;
use crate::disk::Barrier;

/// Without these nothing that was acknowledged is lost, so the model has no quarrel with leaving
/// them out. `Barrier` says what each is for.
const NOT_FOR_SAFETY: &[Barrier] = &[Barrier::JournalWipe, Barrier::Trash, Barrier::Probe];

fn seeds(usually: Range<u64>) -> Range<u64> {
    std::env::var("SEEDS").map_or(usually, |text| {
        let (first, last) = text.split_once("..").expect("SEEDS is first..last");
        first.parse().unwrap()..last.parse().unwrap()
    })
}

fn try_seed(seed: u64, skipped: Option<Barrier>) -> Verdict<u64> {
    catch_unwind(|| in_simulated_time(seed, simulate(seed, skipped)))
        .unwrap_or(Err("it panicked".into()))
}

/// Stops at about the `most`th.
fn failures(seeds: Range<u64>, skipped: Option<Barrier>, most: usize) -> Vec<String> {
    let (seeds, failures) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || seeds.lock().unwrap().next().filter(|_| failures.lock().unwrap().len() < most);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let failure = try_seed(seed, skipped).err();
                    failures
                        .lock()
                        .unwrap()
                        .extend(failure.map(|why| format!("SEEDS={seed}..{}: {why}", seed + 1)));
                }
            });
        }
    });
    failures.into_inner().unwrap()
}

/// Faults F1, F2, F4 to F20, F22 and F25 of `docs/durability.md`, at random.
#[test]
fn no_seed_loses_repeats_or_invents_anything() {
    let seeds = seeds(0..300);
    if seeds.end == seeds.start + 1 {
        tracing_subscriber::fmt().without_time().with_test_writer().init();
    }
    let failures = failures(seeds, None, 20);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_seed_replays_exactly() {
    let fingerprints = || Vec::from_iter((0..5).map(|seed| try_seed(seed, None)));
    let first = fingerprints();
    assert_eq!(first, std::thread::spawn(fingerprints).join().unwrap());
    assert_ne!(first[0], first[1]);
}

fn unnoticed(barriers: impl Iterator<Item = Barrier>, seeds: Range<u64>) -> Vec<Barrier> {
    let is_unnoticed = |barrier: &Barrier| {
        let found = failures(seeds.clone(), Some(*barrier), 1);
        println!("{barrier:?}: {:.150}", found.first().map_or("no seed fails", String::as_str));
        found.is_empty()
    };
    barriers.filter(is_unnoticed).collect()
}

#[test]
fn leaving_out_one_of_the_busiest_syncs_is_noticed() {
    use Barrier::*;
    let barriers = [JournalFrame, Segment, Records, Cleaned, SegmentName, Draft];
    assert_eq!(unnoticed(barriers.into_iter(), 0..300), []);
}

#[test]
#[ignore = "some take thousands of seeds; run it with --release"]
fn leaving_out_any_required_sync_is_noticed() {
    let required = Barrier::ALL.iter().copied().filter(|it| !NOT_FOR_SAFETY.contains(it));
    assert_eq!(unnoticed(required, seeds(0..100_000)), []);
}
