//! Repairs after a crash, and on a disk that cannot read.

use std::ops::Range;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::rig::{CHECK_INTERVAL, Machine, decode, fill, write};
use crate::base::clock::Clock;
use crate::base::config::LogConfig;
use crate::disk::{Mode, SyncPoint};
use crate::kafka::format::names;
use crate::storage::layout::Run;
use crate::storage::offline::repair::{Audit, Report};
use crate::storage::{Spec, StorageError};

const LARGE: usize = 200_000;

struct Scene {
    machine: Machine,
    spec: Spec,
}

impl Scene {
    /// Ten batches of `bytes` are in the checkpoint. After a power cut, so many more are not.
    async fn new(bytes: usize, later: usize) -> Self {
        let machine = Machine::new(1, [LogConfig::with(&[])]);
        let life = machine.run(async |node| {
            fill(node, 10, bytes).await;
            node.close().await;
            node.specs[0].clone()
        });
        let spec = life.await;
        if later > 0 {
            machine.run(async |node| fill(node, later, bytes).await).await;
        }
        Self { machine, spec }
    }

    async fn lose_checkpoint(&self) {
        let volume = &self.machine.volume;
        volume.remove(&Run::last(volume).await.unwrap().checkpoint(0)).await.unwrap();
    }

    async fn audit(&self) -> (Audit, Report) {
        let (specs, mut report) = ([(self.spec.id, self.spec.clone())].into(), Report::default());
        (Audit::take(&self.machine.volume, &specs, &mut report, &()).await.unwrap(), report)
    }

    async fn repair(&self, audit: Audit) -> Result<(), StorageError> {
        let repaired = audit.repair(&self.machine.volume, self.machine.clock.now(), &()).await;
        self.machine.disk.faults().bad_sector = None;
        repaired
    }

    /// All offsets below `end` but the `lost` have their records, and none is given out again.
    async fn check(&self, end: i64, lost: Range<i64>) {
        let life = self.machine.run(async |node| {
            let found = decode(&node.read_all(0).await.unwrap());
            let found = Vec::from_iter(found.iter().map(|it| it.offset.0));
            assert_eq!(found, Vec::from_iter((0..end).filter(|it| !lost.contains(it))));
            assert!(node.partition(0).bounds().unwrap().high_watermark.0 >= end);
        });
        life.await
    }
}

#[tokio::test(start_paused = true)]
async fn f03_a_garbled_block_astride_the_checkpoint_costs_only_the_batches_in_it() {
    let scene = Scene::new(LARGE, 3).await;
    let checkpointed = scene.audit().await.1.bytes;
    let path = &scene.machine.files(0, names::LOG).await[0];
    let file = scene.machine.volume.open(path, Mode::BUFFERED).await.unwrap();
    let garble = vec![vec![0xa5; 512].into()];
    file.write_durably(checkpointed - 256, garble, SyncPoint::Probe).await.unwrap();
    scene.repair(scene.audit().await.0).await.unwrap();
    scene.check(13, 9..11).await;
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_sector_of_a_segment_costs_its_batch() {
    let scene = Scene::new(LARGE, 0).await;
    scene.machine.disk.faults().bad_sector = Some((".log", 2 * LARGE as u64 + 50_000));
    scene.repair(scene.audit().await.0).await.unwrap();
    scene.check(10, 2..3).await;
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_sector_of_the_journal_costs_its_frame() {
    let scene = Scene::new(10, 5).await;
    scene.machine.disk.faults().bad_sector = Some(("journal/0-0", 2 * 4096));
    let (audit, report) = scene.audit().await;
    assert!(report.damage[0].path.ends_with("journal/0-0"));
    scene.repair(audit).await.unwrap();
    scene.check(15, 12..13).await;
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_would_lose_more_than_it_said_stops() {
    let scene = Scene::new(LARGE, 0).await;
    scene.machine.flip_bit(&scene.machine.files(0, names::INDEX).await[0], 0).await;
    let (audit, report) = scene.audit().await;
    assert_eq!((report.damage.len(), report.losses), (1, Vec::new()));
    scene.machine.disk.faults().bad_sector = Some((".log", 250_000));
    assert!(scene.repair(audit).await.is_err());
    scene.check(10, 0..0).await;
}

#[tokio::test(start_paused = true)]
async fn f18_a_journal_file_that_is_cut_short_stops_start_up() {
    let scene = Scene::new(10, 5).await;
    let file = scene.machine.volume.open(".sapwood/journal/0-0", Mode::DIRECT).await.unwrap();
    file.set_len(3 * 4096).await.unwrap();
    let refusal = scene.machine.until_killed(scene.machine.boot(1)).await.err().unwrap();
    assert!(matches!(refusal, StorageError::Damaged { position: 12_288, .. }), "{refusal}");
    scene.repair(scene.audit().await.0).await.unwrap();
    scene.check(15, 13..15).await;
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_is_cut_short_keeps_the_end_of_an_empty_log_without_a_checkpoint() {
    for millis in 0.. {
        let scene = Scene::new(10, 0).await;
        let Scene { machine, .. } = &scene;
        let emptying = machine.until_killed(async {
            let node = machine.boot(1).await.unwrap();
            node.configure(0, LogConfig::with(&[("retention.ms", "0")]));
            sleep(10 * CHECK_INTERVAL).await;
            node.close().await;
        });
        emptying.await;
        assert_eq!(machine.files(0, names::LOG).await, ["t-0/00000000000000000010.log"]);
        scene.lose_checkpoint().await;
        let audit = scene.audit().await.0;
        let is_over = timeout(Duration::from_millis(millis), scene.repair(audit)).await.is_ok();
        scene.repair(scene.audit().await.0).await.unwrap();
        scene.check(10, 0..10).await;
        if is_over {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_swap_that_a_power_cut_has_scrambled_loses_nothing_without_its_checkpoint() {
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "1000")];
    for seed in 0..100 {
        let mut machine = Machine::new(seed, [LogConfig::with(&settings)]);
        machine.cleaner_backoff = None;
        let life = machine.run(async |node| {
            for keys in ["aab", "ccd", "eef"] {
                for key in keys.chars() {
                    write(node, &format!("{key}={key}")).await;
                }
                sleep(Duration::from_secs(2)).await;
                if keys == "aab" {
                    node.compact_now(0).await;
                }
            }
            tokio::select! {
                biased;
                () = machine.disk.reached(SyncPoint::Swapped) => node.specs[0].clone(),
                () = node.compact_now(0) => panic!("nothing was swapped"),
            }
        });
        let scene = Scene { spec: life.await, machine };
        scene.lose_checkpoint().await;
        let (audit, report) = scene.audit().await;
        assert_eq!(report.losses, [], "seed {seed}");
        scene.repair(audit).await.unwrap();
        let found = scene.machine.run(async |node| decode(&node.read_all(0).await.unwrap())).await;
        let mut keys = Vec::from_iter(found.into_iter().flat_map(|it| it.key).flatten());
        keys.dedup();
        assert_eq!(keys, b"abcdef", "seed {seed}");
    }
}
