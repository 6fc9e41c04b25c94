//! Failing calls, each aimed at one place. The simulator strikes at random.

use std::time::Duration;

use rustix::io::Errno;
use tokio::time::sleep;

use super::rig::{Machine, batch, dated, fill};
use crate::base::clock::Clock;
use crate::base::config::LogConfig;
use crate::base::{Offset, Timestamp};
use crate::disk::{DiskCall, Mode, SyncPoint};
use crate::kafka::format::batch::{Batch, Producer};
use crate::kafka::format::names;
use crate::storage::AppendError;

const LARGE: usize = 200_000;

fn machine() -> Machine {
    Machine::new(1, vec![LogConfig::with(&[]); 2])
}

#[tokio::test(start_paused = true)]
async fn f09_a_failed_write_or_sync_acknowledges_nothing_and_fences_until_a_restart() {
    for (call, file, bytes) in [
        (DiskCall::Sync, "t-0/", LARGE),
        (DiskCall::Sync, "journal/", 10),
        (DiskCall::Write, "journal/", 10),
    ] {
        let machine = machine();
        let life = machine.run(async |node| {
            let log = fill(node, 2, 10).await;
            machine.disk.faults().next_failure = Some((call, file, Errno::IO));
            assert!(node.append(0, batch(2, bytes)).await.is_err());
            sleep(Duration::from_secs(30)).await;
            assert!(node.append(0, batch(3, 10)).await.is_err(), "the fence was lifted");
            assert!(node.read_all(0).await.unwrap() == log && node.specs[0].status.has_fault());
            node.append(1, batch(4, 10)).await.unwrap();
            log
        });
        let log = life.await;
        let life = machine.run(async |node| {
            assert!(node.read_all(0).await.unwrap().starts_with(&log));
            assert_eq!(node.partition(1).bounds().unwrap().high_watermark, Offset(1));
            node.append(0, batch(5, 10)).await.unwrap();
        });
        life.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f10_an_interrupted_call_is_made_again() {
    let machine = machine();
    for errno in [Errno::INTR, Errno::AGAIN] {
        let life = machine.run(async |node| {
            machine.disk.faults().next_failure = Some((DiskCall::Write, "", errno));
            fill(node, 1, LARGE).await
        });
        let batch = life.await;
        let life = machine.run(async |node| {
            machine.disk.faults().next_failure = Some((DiskCall::Read, ".log", errno));
            assert!(node.read_all(0).await.unwrap().ends_with(&batch));
            assert!(
                machine.disk.faults().next_failure.is_none() && !node.specs[0].status.has_fault()
            );
        });
        life.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f03_a_garbled_sector_of_the_last_block_is_restored_if_the_journal_has_it_and_else_reported()
 {
    for (sector, is_restored) in [(3, true), (0, false)] {
        let machine = machine();
        let mut log =
            machine.run(async |node| (fill(node, 1, 1000).await, node.close().await).0).await;
        let life = async {
            let more = fill(&machine.boot(1).await.unwrap(), 1, 1000).await;
            sleep(Duration::from_secs(3)).await;
            more
        };
        log.extend(machine.until_killed(life).await);
        let file = machine
            .volume
            .open(&machine.files(0, names::LOG).await[0], Mode::BUFFERED)
            .await
            .unwrap();
        file.write_durably(sector * 512, vec![vec![0xa5; 512].into()], SyncPoint::Probe)
            .await
            .unwrap();
        let life = machine.run(async |node| {
            assert_eq!(node.read_all(0).await.ok().is_some_and(|found| found == log), is_restored);
            assert_eq!(u64::from(node.specs[0].status.has_fault()), u64::from(!is_restored));
            assert_eq!(node.partition(0).bounds().unwrap().high_watermark, Offset(2));
        });
        life.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f04_frames_of_an_earlier_run_stay_void_though_their_offsets_come_to_fit() {
    let machine = machine();
    let journal = ".sapwood/journal/0-0";
    let mut log = machine.run(async |node| fill(node, 3, 10).await).await;
    // The last frame is torn, and later whole again, as if its sectors had only been slow to land.
    let (frames, last_bit) = (machine.volume.read(journal).await.unwrap(), (2 * 4096 + 100) * 8);
    machine.flip_bit(journal, last_bit).await;
    log.truncate(log.len() / 3 * 2);
    assert!(machine.run(async |node| node.read_all(0).await.unwrap()).await == log);
    machine.volume.replace(journal, frames).await.unwrap();
    assert!(machine.run(async |node| node.read_all(0).await.unwrap()).await == log);
}

#[tokio::test(start_paused = true)]
async fn f17_recovering_twice_changes_nothing() {
    let machine = Machine::new(1, [LogConfig::with(&[("segment.bytes", "300000")])]);
    machine.run(async |node| (fill(node, 3, LARGE).await, fill(node, 20, 500).await)).await;
    let mut seen = Vec::new();
    for _ in 0..2 {
        machine.run(async |_| ()).await;
        let mut files = Vec::new();
        for path in machine.files(0, names::LOG).await {
            files.push(machine.volume.read(&path).await.unwrap());
        }
        seen.push(files);
    }
    assert!(seen[0].len() == 3 && seen[0] == seen[1]);
}

#[tokio::test(start_paused = true)]
async fn f22_what_was_written_while_the_clock_ran_years_ahead_still_expires_and_not_early() {
    const YEAR_MS: i64 = 365 * 86_400_000;
    let machine = Machine::new(1, [LogConfig::with(&[("retention.ms", "60000")])]);
    let life = machine.run(async |node| {
        machine.clock.jump(10 * YEAR_MS);
        node.append(0, dated(b"early", machine.clock.now())).await.unwrap();
        machine.clock.jump(-10 * YEAR_MS);
        sleep(Duration::from_secs(59)).await;
        assert_eq!(node.partition(0).bounds().unwrap().start, Offset(0));
        sleep(Duration::from_secs(3)).await;
        assert_eq!(node.partition(0).bounds().unwrap().start, Offset(1));
    });
    life.await;
}

#[tokio::test(start_paused = true)]
async fn new_producers_are_refused_at_the_limit_until_silent_ones_can_be_forgotten() {
    let mut machine = machine();
    machine.memory_bytes = 100 << 10;
    let numbered = |id, base_sequence| {
        let mut batch: Batch = dated(b"v", Timestamp::NONE);
        batch.header.producer = Producer { id, epoch: 0, base_sequence };
        batch.renew_crc();
        batch
    };
    let life = machine.run(async |node| {
        for id in 0..100 {
            node.append(id as usize % 2, numbered(id, 0)).await.unwrap();
        }
        sleep(Duration::from_secs(600)).await;
        let refusal = node.append(0, numbered(100, 0)).await;
        assert!(matches!(refusal, Err(AppendError::TooManyProducers { limit: 100 })));
        node.append(0, numbered(0, 1)).await.unwrap();
        sleep(Duration::from_secs(301)).await;
        node.append(0, numbered(100, 0)).await.unwrap();
        assert_eq!(node.append(0, numbered(0, 1)).await.unwrap().base_offset, Offset(50));
    });
    life.await;
}
