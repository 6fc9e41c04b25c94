//! Syncs that only a rare crash shows to be needed. The simulator seldom finds such a crash, so
//! each is staged here.

use super::*;
use crate::storage::state_log::{StateLog, StateMachine};

const SEEDS: u64 = 100;
const PATH: &str = "state";

/// A state machine that keeps its last record.
#[derive(Default)]
struct Last(u8);

impl StateMachine for Last {
    type Record = u8;

    fn apply(&mut self, record: u8) {
        self.0 = record;
    }

    fn into_records(self) -> impl IntoIterator<Item = u8> {
        [self.0]
    }
}

/// Checks that `ends_well` holds for every seed, and fails for some seed once the sync is skipped.
async fn is_needed(sync_point: SyncPoint, ends_well: impl AsyncFn(&Machine) -> bool) {
    for skipped in [None, Some(sync_point)] {
        let mut failures = 0;
        for seed in 0..SEEDS {
            let machine = Machine::new(seed, [LogConfig::with(&[("segment.ms", "5000")])]);
            machine.disk.skip(skipped);
            failures += u32::from(!ends_well(&machine).await);
        }
        assert_eq!(failures > 0, skipped.is_some(), "{failures} seeds fail without {skipped:?}");
    }
}

/// Drops `work` when it reaches the sync, unless the disk is so quick that the work ends first.
async fn killed_at(machine: &Machine, sync_point: SyncPoint, work: impl Future) {
    tokio::select! {
        biased;
        () = machine.disk.reached(sync_point) => {}
        _ = work => {}
    }
}

async fn load(machine: &Machine) -> u8 {
    StateLog::<Last>::load(&machine.volume, PATH).await.unwrap().0
}

#[tokio::test(start_paused = true)]
async fn a_rename_or_a_commit_that_a_kill_left_unsynced_stands_once_it_has_been_seen() {
    use SyncPoint::{InheritedName, InheritedRecords, Records, Replacement};
    for (needed, cut_short) in [(InheritedName, Replacement), (InheritedRecords, Records)] {
        let ends_well = async |machine: &Machine| {
            let create = |value| StateLog::create(&machine.volume, PATH, Last(value));
            let log = create(0).await.unwrap();
            log.push(&1);
            killed_at(machine, cut_short, async { (log.commit().await, create(2).await) }).await;
            let seen = load(machine).await;
            machine.disk.cut_power();
            load(machine).await == seen
        };
        is_needed(needed, ends_well).await;
    }
}

#[tokio::test(start_paused = true)]
async fn what_looks_like_a_commit_inside_a_torn_one_never_follows_the_next() {
    let ends_well = async |machine: &Machine| {
        let volume = &machine.volume;
        let log = StateLog::create(volume, PATH, Last(0)).await.unwrap();
        let committed = volume.read(PATH).await.unwrap();
        for value in [1, 2] {
            log.push(&value);
            log.commit().await.unwrap();
        }
        let mut torn = volume.read(PATH).await.unwrap().split_off(committed.len()).to_vec();
        torn[4] ^= 1;
        volume.replace(PATH, [&committed[..], &torn].concat().into()).await.unwrap();

        let (log, _) = StateLog::<Last>::open(volume, PATH).await.unwrap();
        log.push(&1);
        killed_at(machine, SyncPoint::Records, log.commit()).await;
        machine.disk.cut_power();
        load(machine).await != 2
    };
    is_needed(SyncPoint::RecordsCut, ends_well).await;
}

#[tokio::test(start_paused = true)]
async fn index_entries_that_recovery_has_cut_stay_out_of_the_closed_segment() {
    let ends_well = async |machine: &Machine| {
        machine.run_and_stop(async |node| fill(node, 1, 10).await).await;
        let path = names::segment_path("t-0", Offset(0), names::INDEX);
        machine.overwrite(&path, 0, vec![1; 8]).await;
        machine.run(async |_| sleep(6 * SECOND).await).await;
        let (_, report) = machine.verify().await;
        !report.damage.iter().any(|damage| damage.path.ends_with(&path))
    };
    is_needed(SyncPoint::TornEnd, ends_well).await;
}

#[tokio::test(start_paused = true)]
async fn the_time_index_has_its_closing_entry_once_the_partition_is_recorded_as_at_rest() {
    let ends_well = async |machine: &Machine| {
        let run = machine.run(async |node| {
            node.configure(0, LogConfig::with(&[]));
            fill(node, 1, SMALL).await;
            sleep(12 * SECOND).await;
            assert!(node.partition(0).state().is_at_rest());
        });
        run.await;
        let path = names::segment_path("t-0", Offset(0), names::TIME_INDEX);
        let (_, report) = machine.verify().await;
        !report.damage.iter().any(|damage| damage.path.ends_with(&path))
    };
    is_needed(SyncPoint::Index, ends_well).await;
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_was_cut_from_a_partition_at_rest_never_takes_the_place_of_a_later_one() {
    let ends_well = async |machine: &Machine| {
        let mut log = machine.run_and_stop(async |node| fill(node, 1, SMALL).await).await;
        machine.overwrite(SEGMENT, log.len(), stored(&batch(9, SMALL), Offset(1)).into()).await;
        log.extend(machine.run(async |node| fill(node, 1, SMALL).await).await);
        machine.read_log().await == log
    };
    is_needed(SyncPoint::TornEnd, ends_well).await;
}
