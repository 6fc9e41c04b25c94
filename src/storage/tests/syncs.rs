//! Syncs whose absence takes so rare a crash to show that it is staged here.

use std::time::Duration;

use tokio::time::sleep;

use super::rig::{Machine, fill};
use crate::base::config::LogConfig;
use crate::disk::{Mode, SyncPoint};
use crate::kafka::format::names;
use crate::storage::offline::repair::{RepairPlan, VerifyReport};
use crate::storage::state_log::{StateLog, StateMachine};

const SEEDS: u64 = 100;
const PATH: &str = "ledger";

#[derive(Default)]
struct Last(u8);

impl StateMachine for Last {
    type Record = u8;

    fn apply(&mut self, record: u8) {
        self.0 = record;
    }

    fn into_records(self) -> Vec<u8> {
        vec![self.0]
    }
}

/// `ends_well` must hold for every seed with the sync, and not without.
async fn is_needed(barrier: SyncPoint, ends_well: impl AsyncFn(&Machine) -> bool) {
    for skipped in [None, Some(barrier)] {
        let mut failures = 0;
        for seed in 0..SEEDS {
            let machine = Machine::new(seed, [LogConfig::with(&[("segment.ms", "5000")])]);
            machine.disk.skip(skipped);
            failures += u32::from(!ends_well(&machine).await);
        }
        assert_eq!(failures > 0, skipped.is_some(), "{failures} seeds fail without {skipped:?}");
    }
}

/// Unless the disk is so quick that the work ends first.
async fn killed_at(machine: &Machine, barrier: SyncPoint, work: impl Future) {
    tokio::select! {
        biased;
        () = machine.disk.reached(barrier) => {}
        _ = work => {}
    }
}

async fn load(machine: &Machine) -> u8 {
    StateLog::<Last>::load(&machine.volume, PATH).await.unwrap().0
}

#[tokio::test(start_paused = true)]
async fn a_rename_that_a_kill_left_unsynced_stands_once_it_has_been_seen() {
    let ends_well = async |machine: &Machine| {
        let create = |value| StateLog::create(&machine.volume, PATH, Last(value));
        create(0).await.unwrap();
        killed_at(machine, SyncPoint::Replacement, create(1)).await;
        let seen = load(machine).await;
        machine.disk.cut_power();
        load(machine).await == seen
    };
    is_needed(SyncPoint::InheritedName, ends_well).await;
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
        let life = machine.run(async |node| {
            fill(node, 1, 10).await;
            node.close().await;
            node.specs[0].clone()
        });
        let spec = life.await;
        let path = names::segment_file(Default::default(), names::INDEX);
        let index = machine.volume.open(&format!("t-0/{path}"), Mode::BUFFERED.or_create()).await;
        index.unwrap().write_durably(0, vec![vec![1; 8].into()], SyncPoint::Probe).await.unwrap();
        machine.run(async |_| sleep(Duration::from_secs(6)).await).await;

        let mut report = VerifyReport::default();
        RepairPlan::verify(&machine.volume, &[(spec.id, spec)].into(), &mut report, &())
            .await
            .unwrap();
        !report.damage.iter().any(|damage| damage.path.ends_with(&path))
    };
    is_needed(SyncPoint::TornEnd, ends_well).await;
}
