//! The tests that run seeds, on every CPU.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;

use super::Verdict;
use super::restarts::{SeedOptions, simulate};
use crate::base::clock::in_simulated_time;
use crate::disk::SyncPoint::{self, *};

/// Leaving out these syncs loses nothing that was acknowledged, so the model cannot notice it.
/// `SyncPoint` says what each is for.
const NOT_FOR_SAFETY: &[SyncPoint] = &[JournalWipe, Trash, Probe];
/// Random seeds hardly ever need these, so `syncs.rs` and `backups.rs` in `storage/tests` stage
/// their crashes.
const STAGED: &[SyncPoint] =
    &[InheritedName, InheritedRecords, RecordsCut, TornEnd, Staged, Arrival];
const USUAL: SeedOptions<'_> = SeedOptions { crash_points: SyncPoint::ALL, skipped: None };

/// The seeds that the variable `SEEDS` names, or else the usual ones.
fn seeds(usually: Range<u64>) -> Range<u64> {
    std::env::var("SEEDS").map_or(usually, |text| {
        let (first, last) = text.split_once("..").expect("SEEDS is first..last");
        first.parse().unwrap()..last.parse().unwrap()
    })
}

fn try_seed(seed: u64, options: SeedOptions<'_>) -> Verdict<u64> {
    catch_unwind(|| in_simulated_time(seed, simulate(seed, options)))
        .unwrap_or(Err("it panicked".into()))
}

/// Runs the seeds, and describes those that fail. It stops after about `most` failures.
fn failures(seeds: Range<u64>, options: SeedOptions<'_>, most: usize) -> Vec<String> {
    let seeds = Mutex::new(seeds);
    let failures = Mutex::new(Vec::new());
    let next = || seeds.lock().unwrap().next().filter(|_| failures.lock().unwrap().len() < most);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    if let Err(why) = try_seed(seed, options) {
                        failures.lock().unwrap().push(format!("SEEDS={seed}..{}: {why}", seed + 1));
                    }
                }
            });
        }
    });
    failures.into_inner().unwrap()
}

fn passes(usual_seeds: Range<u64>, crash_points: &[SyncPoint]) {
    let seeds = seeds(usual_seeds);
    if seeds.end == seeds.start + 1 {
        let _ = tracing_subscriber::fmt().without_time().with_test_writer().try_init();
    }
    let failures = failures(seeds, SeedOptions { crash_points, ..USUAL }, 20);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Faults F1, F2, F4 to F20, F22, F25 and F26 of `docs/durability.md`, at random.
#[test]
fn no_seed_loses_repeats_or_invents_anything() {
    passes(0..200, SyncPoint::ALL);
}

#[test]
fn f02_a_power_cut_during_a_commit_takes_nothing_acknowledged() {
    passes(1000..1020, &[JournalFrame, Segment, Records]);
}

#[test]
fn f12_nothing_relies_on_a_name_that_a_power_cut_can_undo() {
    let syncs = [RootName, StateName, Replacement, JournalName, PartitionName, PartitionRemoved];
    passes(2000..2020, &syncs);
}

#[test]
fn f13_a_crash_during_a_roll_or_retention_leaves_a_gapless_log() {
    passes(3000..3020, &[SegmentFile, SegmentName, Index, Records]);
}

#[test]
fn f14_a_crash_during_a_swap_leaves_it_all_old_or_all_new() {
    passes(4000..4020, &[Cleaned, CleanedIndex, CleanedNames, Swapped, SwapRecovered]);
}

#[test]
fn a_seed_replays_exactly() {
    let fingerprints = || Vec::from_iter((0..5).map(|seed| try_seed(seed, USUAL)));
    let first = fingerprints();
    assert_eq!(first, std::thread::spawn(fingerprints).join().unwrap());
    assert_ne!(first[0], first[1]);
}

/// Leaves out each of the syncs in turn, and returns those without which no seed fails.
fn unnoticed(syncs: impl Iterator<Item = SyncPoint>, seeds: Range<u64>) -> Vec<SyncPoint> {
    let is_unnoticed = |sync: &SyncPoint| {
        let crash_points = [SyncPoint::ALL, &[*sync; 20]].concat();
        let options = SeedOptions { crash_points: &crash_points, skipped: Some(*sync) };
        let found = failures(seeds.clone(), options, 1);
        println!("{sync:?}: {:.150}", found.first().map_or("no seed fails", String::as_str));
        found.is_empty()
    };
    syncs.filter(is_unnoticed).collect()
}

#[test]
fn leaving_out_one_of_the_busiest_syncs_is_noticed() {
    let syncs = [JournalFrame, Segment, Records, Cleaned, SegmentName, TempFile];
    assert_eq!(unnoticed(syncs.into_iter(), 0..300), []);
}

#[test]
#[ignore = "some take thousands of seeds; run it with `cargo simulate`"]
fn leaving_out_any_required_sync_is_noticed() {
    let chosen = std::env::var("SYNCS").ok();
    let is_chosen = |sync: &SyncPoint| match &chosen {
        Some(names) => names.split(',').any(|name| name == format!("{sync:?}")),
        None => !NOT_FOR_SAFETY.contains(sync) && !STAGED.contains(sync),
    };
    assert_eq!(unnoticed(SyncPoint::ALL.iter().copied().filter(is_chosen), seeds(0..20_000)), []);
}
