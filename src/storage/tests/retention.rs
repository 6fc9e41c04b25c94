//! Retention, DeleteRecords and the removal of partitions.

use std::time::Duration;

use rustix::io::Errno;
use tokio::time::{Instant, sleep};

use super::rig::{CHECK_INTERVAL, Machine, Node, batch, dated, fill};
use crate::base::config::LogConfig;
use crate::base::{Offset, Timestamp};
use crate::disk::DiskCall;
use crate::kafka::format::names;
use crate::storage::ReadError;

const SECOND: Duration = Duration::from_secs(1);
const YEAR_MS: i64 = 365 * 86_400_000;

#[tokio::test(start_paused = true)]
async fn f22_a_record_is_gone_by_its_deadline_despite_a_trickle_and_a_date_in_the_future() {
    let config = LogConfig::with(&[("retention.ms", "20000"), ("file.delete.delay.ms", "5000")]);
    let machine = Machine::new(1, [config]);
    let life = machine.run(async |node| {
        node.append(0, dated(b"a secret", node.now())).await.unwrap();
        node.append(0, dated(b"from the future", Timestamp(node.now().0 + YEAR_MS))).await.unwrap();
        let appended = Instant::now();
        let trickle_until = async |deadline| {
            while Instant::now() + SECOND < deadline {
                node.append(0, dated(b"trickle", node.now())).await.unwrap();
                sleep(SECOND / 2).await;
            }
            tokio::time::sleep_until(deadline).await;
        };
        trickle_until(appended + 20 * SECOND).await;
        assert_eq!(node.partition(0).bounds().unwrap().start, Offset(0));

        let deadline = appended + 45 * SECOND + CHECK_INTERVAL;
        trickle_until(deadline).await;
        assert!(!machine.holds("t-0", b"a secret").await && !machine.holds("t-0", b"future").await);
        trickle_until(deadline + 600 * SECOND).await;
        assert!(!machine.holds("", b"a secret").await);
    });
    life.await;
}

#[tokio::test(start_paused = true)]
async fn a_quiet_journal_is_wiped_even_across_a_restart_and_is_then_not_searched() {
    let machine = Machine::new(1, [LogConfig::with(&[("retention.ms", "1000")])]);
    let write_secret = async |node: &Node| {
        fill(node, 150, 10).await;
        node.append(0, dated(b"a secret", node.now())).await.unwrap();
        sleep(100 * SECOND).await;
        assert!(machine.holds(".sapwood/journal", b"a secret").await);
    };
    let outlive_secret = async |_: &Node| {
        sleep(500 * SECOND).await;
        assert!(!machine.holds("", b"a secret").await);
    };
    let life = machine.run(async |node| {
        write_secret(node).await;
        outlive_secret(node).await;
        write_secret(node).await;
    });
    life.await;
    machine.run(outlive_secret).await;
    let before = machine.disk.bytes_read();
    machine.run(async |node| assert_eq!(fill(node, 1, 10).await[..8], 302i64.to_be_bytes())).await;
    assert!(machine.disk.bytes_read() - before < 100_000);
}

#[tokio::test(start_paused = true)]
async fn a_record_whose_date_a_crash_has_taken_does_not_expire_with_its_older_neighbour() {
    let machine = Machine::new(1, [LogConfig::with(&[("retention.ms", "60000")])]);
    let life = machine.run(async |node| {
        node.append(0, dated(b"old", node.now())).await.unwrap();
        sleep(Duration::from_secs(50)).await;
        machine.disk.faults().next_failure = Some((DiskCall::Write, "journal/", Errno::IO));
        node.append(0, dated(&[0; 200_000], node.now())).await.unwrap();
    });
    life.await;
    let life = machine.run(async |node| {
        sleep(Duration::from_secs(30)).await;
        assert_eq!(node.partition(0).bounds().unwrap().start, Offset(0));
    });
    life.await;
}

#[tokio::test(start_paused = true)]
async fn f19_offsets_go_on_after_everything_has_expired() {
    for limit in ["retention.ms", "retention.bytes"] {
        let machine =
            Machine::new(1, [LogConfig::with(&[(limit, "0"), ("file.delete.delay.ms", "0")])]);
        let life = machine.run(async |node| {
            fill(node, 3, 10).await;
            sleep(SECOND).await;
        });
        life.await;
        let life = machine.run(async |node| {
            assert!(matches!(node.read(0, Offset(2), 1).await, Err(ReadError::OutOfRange(_))));
            // The power cut may have brought the file back, for start-up to remove.
            sleep(SECOND).await;
            assert_eq!(machine.files(0, names::LOG).await, ["t-0/00000000000000000003.log"]);
            assert_eq!(node.append(0, batch(1, 10)).await.unwrap().base_offset, Offset(3));
        });
        life.await;
    }
}

#[tokio::test(start_paused = true)]
async fn size_retention_keeps_at_least_its_limit_and_only_under_the_delete_policy() {
    for (policy, kept) in [("delete", 3), ("", 10)] {
        let settings =
            [("cleanup.policy", policy), ("segment.bytes", "14"), ("retention.bytes", "2500")];
        let machine = Machine::new(1, [LogConfig::with(&settings)]);
        let life = machine.run(async |node| {
            fill(node, 10, 1000).await;
            sleep(SECOND).await;
            assert_eq!(node.specs[0].status.size_bytes(), kept * 1070);
            assert_eq!(node.envs[0].stats.deleted_by_size.get(), 10 - kept);
            let waiting = machine.files(0, "log.deleted").await.len();
            sleep(61 * SECOND).await;
            assert_eq!(
                (waiting as u64, machine.files(0, "log.deleted").await.len()),
                (10 - kept, 0)
            );
        });
        life.await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_raised_start_survives_a_power_cut_and_hides_records_from_time_look_ups() {
    let machine = Machine::new(1, [LogConfig::with(&[("segment.bytes", "3000")])]);
    let life = machine.run(async |node| {
        fill(node, 6, 1000).await;
        assert_eq!(node.delete_before(0, Offset(3)).await, Offset(3));
        assert_eq!(node.delete_before(0, Offset(1)).await, Offset(3));
    });
    life.await;
    let life = machine.run(async |node| {
        assert!(matches!(node.read(0, Offset(2), 1).await, Err(ReadError::OutOfRange(_))));
        assert_eq!(node.find_time(0, Timestamp(0)).await.unwrap().1, Offset(3));
        sleep(SECOND).await;
        assert_eq!(machine.files(0, names::LOG).await.len(), 2);
    });
    life.await;
}

#[tokio::test(start_paused = true)]
async fn f15_a_removal_that_a_power_cut_interrupts_is_finished_and_spares_its_neighbour() {
    for seed in 0..60 {
        let mut machine =
            Machine::new(seed, vec![LogConfig::with(&[("segment.bytes", "3000")]); 2]);
        let life = machine.run(async |node| {
            fill(node, 5, 1000).await;
            node.append(1, batch(1, 10)).await.unwrap();
            let _in_flight = node.append(0, batch(1, 200_000));
            let _ = tokio::time::timeout(Duration::from_millis(seed), node.remove(0)).await;
        });
        life.await;
        machine.deleted = Some(0);
        machine.run(async |node| node.remove(0).await).await;
        assert!(machine.volume.list("t-0").await.unwrap_err().is_missing());

        // The same name, and for want of another the same id: even so nothing old comes back.
        machine.deleted = None;
        let life = machine.run(async |node| {
            assert_eq!(node.append(0, batch(1, 10)).await.unwrap().base_offset, Offset(0));
            assert_eq!(node.append(1, batch(1, 10)).await.unwrap().base_offset, Offset(1));
        });
        life.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f15_what_an_old_topic_left_to_be_shredded_is_not_its_namesakes() {
    let config = LogConfig::with(&[("segment.bytes", "14")]);
    let machine = Machine::new(1, [config.clone(), config.clone()]);
    let life = machine.run(async |node| {
        // Partition 0's waste keeps the shredder busy while partition 1 is replaced.
        fill(node, 100, 10).await;
        for _ in 0..2 {
            node.append(1, batch(1, 10)).await.unwrap();
        }
        tokio::join!(node.delete_before(0, Offset(99)), node.delete_before(1, Offset(1)));
    });
    life.await;
    let life = machine.run(async |node| {
        sleep(SECOND).await;
        node.remove(1).await;
        node.configure(1, config);
        node.append(1, batch(2, 10)).await.unwrap();
        sleep(10 * SECOND).await;
        assert_eq!(machine.files(1, names::LOG).await.len(), 1);
    });
    life.await;
}
