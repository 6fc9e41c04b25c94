//! Retention, DeleteRecords and the removal of partitions.

use rustix::io::Errno;
use tokio::time::Instant;

use super::*;
use crate::storage::ReadError;

#[tokio::test(start_paused = true)]
async fn f22_a_record_is_gone_by_its_deadline_despite_a_trickle_and_a_date_in_the_future() {
    let machine = Machine::with(&[("retention.ms", "20000"), ("file.delete.delay.ms", "5000")]);
    let run = machine.run(async |node| {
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
        assert_eq!(node.bounds(0).start, Offset(0));

        let deadline = appended + 45 * SECOND + CHECK_INTERVAL;
        trickle_until(deadline).await;
        assert!(!machine.holds("t-0", b"a secret").await && !machine.holds("t-0", b"future").await);
        trickle_until(deadline + 600 * SECOND).await;
        assert!(!machine.holds("", b"a secret").await);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_quiet_journal_is_wiped_even_across_a_restart_and_is_then_not_searched() {
    let machine = Machine::with(&[("retention.ms", "1000")]);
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
    let run = machine.run(async |node| {
        write_secret(node).await;
        outlive_secret(node).await;
        write_secret(node).await;
    });
    run.await;
    machine.run(outlive_secret).await;
    let before = machine.disk.bytes_read();
    machine.run(async |node| assert_eq!(fill(node, 1, 10).await[..8], 302i64.to_be_bytes())).await;
    assert!(machine.disk.bytes_read() - before < 100_000);
}

#[tokio::test(start_paused = true)]
async fn a_record_whose_date_a_crash_has_taken_does_not_expire_with_its_older_neighbour() {
    let machine = Machine::with(&[("retention.ms", "60000")]);
    let run = machine.run(async |node| {
        node.append(0, dated(b"old", node.now())).await.unwrap();
        sleep(50 * SECOND).await;
        machine.disk.faults().next_failure = Some((DiskCall::Write, "journal/", Errno::IO));
        node.append(0, dated(&[0; 200_000], node.now())).await.unwrap();
    });
    run.await;
    let run = machine.run(async |node| {
        sleep(30 * SECOND).await;
        assert_eq!(node.bounds(0).start, Offset(0));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f19_offsets_go_on_after_everything_has_expired() {
    for limit in ["retention.ms", "retention.bytes"] {
        let machine = Machine::with(&[(limit, "0"), ("file.delete.delay.ms", "0")]);
        let run = machine.run(async |node| {
            fill(node, 3, 10).await;
            sleep(SECOND).await;
        });
        run.await;
        let run = machine.run(async |node| {
            assert!(matches!(node.read(0, Offset(2), 1).await, Err(ReadError::OutOfRange(_))));
            // The power cut may have brought the file back, for start-up to remove.
            sleep(SECOND).await;
            assert_eq!(machine.files(0, names::LOG).await, ["t-0/00000000000000000003.log"]);
            assert_eq!(node.append(0, batch(1, 10)).await.unwrap().base_offset, Offset(3));
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn size_retention_keeps_at_least_its_limit_and_only_under_the_delete_policy() {
    for (policy, kept) in [("delete", 3), ("", 10)] {
        let settings =
            [("cleanup.policy", policy), ("segment.bytes", "14"), ("retention.bytes", "2500")];
        let machine = Machine::with(&settings);
        let run = machine.run(async |node| {
            fill(node, 10, 1000).await;
            sleep(SECOND).await;
            assert_eq!(node.specs[0].status.size_bytes(), kept * 1070);
            assert_eq!(node.envs[0].stats.deleted_by_size.get(), 10 - kept);
            assert_eq!(machine.files(0, "log.deleted").await.len() as u64, 10 - kept);
            sleep(61 * SECOND).await;
            assert!(machine.files(0, "log.deleted").await.is_empty());
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_raised_start_survives_a_power_cut_and_hides_records_from_time_look_ups() {
    let machine = Machine::with(&[("segment.bytes", "3000")]);
    let run = machine.run(async |node| {
        fill(node, 6, 1000).await;
        assert_eq!(node.delete_before(0, Offset(3)).await, Offset(3));
        assert_eq!(node.delete_before(0, Offset(1)).await, Offset(3));
    });
    run.await;
    let run = machine.run(async |node| {
        assert!(matches!(node.read(0, Offset(2), 1).await, Err(ReadError::OutOfRange(_))));
        assert_eq!(node.find_time(0, Timestamp(0)).await.unwrap().1, Offset(3));
        sleep(SECOND).await;
        assert_eq!(machine.files(0, names::LOG).await.len(), 2);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f15_a_removal_that_a_power_cut_interrupts_is_finished_and_spares_its_neighbour() {
    for seed in 0..60 {
        let mut machine =
            Machine::new(seed, vec![LogConfig::with(&[("segment.bytes", "3000")]); 2]);
        let run = machine.run(async |node| {
            fill(node, 5, 1000).await;
            node.append(1, batch(1, 10)).await.unwrap();
            let _in_flight = node.append(0, batch(1, 200_000));
            let _ = timeout(Duration::from_millis(seed), node.remove(0)).await;
        });
        run.await;
        machine.deleted = Some(0);
        machine.run(async |node| node.remove(0).await).await;
        assert!(machine.volume.list("t-0").await.unwrap_err().is_missing());

        // The new partition has the same name and even the same id, and still nothing old comes
        // back.
        machine.deleted = None;
        let run = machine.run(async |node| {
            assert_eq!(node.append(0, batch(1, 10)).await.unwrap().base_offset, Offset(0));
            assert_eq!(node.append(1, batch(1, 10)).await.unwrap().base_offset, Offset(1));
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f15_deleting_an_old_topics_files_spares_a_new_topic_of_the_same_name() {
    let config = LogConfig::with(&[("segment.bytes", "14")]);
    let machine = Machine::new(1, [config.clone(), config.clone()]);
    let run = machine.run(async |node| {
        // Partition 0's old segments keep the file deleter busy while partition 1 is replaced.
        fill(node, 100, 10).await;
        for _ in 0..2 {
            node.append(1, batch(1, 10)).await.unwrap();
        }
        tokio::join!(node.delete_before(0, Offset(99)), node.delete_before(1, Offset(1)));
    });
    run.await;
    let run = machine.run(async |node| {
        sleep(SECOND).await;
        node.remove(1).await;
        node.configure(1, config);
        node.append(1, batch(2, 10)).await.unwrap();
        sleep(10 * SECOND).await;
        assert_eq!(machine.files(1, names::LOG).await.len(), 1);
    });
    run.await;
}
