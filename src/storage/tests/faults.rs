//! Disk calls that fail at one chosen place each. The simulator covers failures at random places.

use rustix::io::Errno;

use super::*;

fn machine() -> Machine {
    Machine::new(1, vec![LogConfig::with(&[]); 2])
}

#[tokio::test(start_paused = true)]
async fn f09_a_failed_write_or_sync_acknowledges_nothing_and_fails_the_log_until_a_restart() {
    for (call, file, bytes) in [
        (DiskCall::Sync, "t-0/", LARGE),
        (DiskCall::Sync, "journal/", 10),
        (DiskCall::Write, "journal/", 10),
    ] {
        let machine = machine();
        let run = machine.run(async |node| {
            let log = fill(node, 2, 10).await;
            machine.disk.faults().next_failure = Some((call, file, Errno::IO));
            assert!(node.append(0, batch(2, bytes)).await.is_err());
            sleep(30 * SECOND).await;
            assert!(node.append(0, batch(3, 10)).await.is_err(), "the partition took an append");
            assert!(node.log().await == log && node.specs[0].status.has_fault());
            node.append(1, batch(4, 10)).await.unwrap();
            log
        });
        let log = run.await;
        let run = machine.run(async |node| {
            assert!(node.log().await.starts_with(&log));
            assert_eq!(node.bounds(1).high_watermark, Offset(1));
            node.append(0, batch(5, 10)).await.unwrap();
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f10_an_interrupted_call_is_made_again() {
    let machine = machine();
    for errno in [Errno::INTR, Errno::AGAIN] {
        let run = machine.run(async |node| {
            machine.disk.faults().next_failure = Some((DiskCall::Write, "", errno));
            fill(node, 1, LARGE).await
        });
        let batch = run.await;
        let run = machine.run(async |node| {
            machine.disk.faults().next_failure = Some((DiskCall::Read, ".log", errno));
            assert!(node.log().await.ends_with(&batch));
            assert!(machine.disk.faults().next_failure.is_none());
            assert!(!node.specs[0].status.has_fault());
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f03_a_garbled_sector_of_the_last_block_is_restored_from_the_journal_or_else_reported() {
    for (sector, is_restored) in [(3, true), (0, false)] {
        let machine = machine();
        let mut log = machine.run_and_stop(async |node| fill(node, 1, 1000).await).await;
        let run = async {
            let more = fill(&machine.boot(1).await.unwrap(), 1, 1000).await;
            sleep(3 * SECOND).await;
            more
        };
        log.extend(machine.until_killed(run).await);
        machine.overwrite(SEGMENT, sector * 512, vec![0xa5; 512]).await;
        let run = machine.run(async |node| {
            assert_eq!(node.read_all(0).await.ok().is_some_and(|found| found == log), is_restored);
            assert_eq!(node.specs[0].status.has_fault(), !is_restored);
            assert_eq!(node.bounds(0).high_watermark, Offset(2));
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f04_frames_of_an_earlier_run_stay_void_though_their_offsets_come_to_fit() {
    let machine = machine();
    let mut log = machine.run(async |node| fill(node, 3, 10).await).await;
    // The last frame is torn, and later whole again, as if its sectors had only been slow to land.
    let frames = machine.volume.read(JOURNAL).await.unwrap();
    machine.flip_bit(JOURNAL, (2 * 4096 + 100) * 8).await;
    log.truncate(log.len() / 3 * 2);
    assert!(machine.read_log().await == log);
    machine.volume.replace(JOURNAL, frames).await.unwrap();
    assert!(machine.read_log().await == log);
}

#[tokio::test(start_paused = true)]
async fn f17_recovering_twice_changes_nothing() {
    let machine = Machine::with(&[("segment.bytes", "300000")]);
    machine.run(async |node| (fill(node, 3, LARGE).await, fill(node, 20, 500).await)).await;
    let mut seen = Vec::new();
    for _ in 0..2 {
        machine.run(async |_| ()).await;
        seen.push(machine.contents(names::LOG).await);
    }
    assert!(seen[0].len() == 3 && seen[0] == seen[1]);
}

#[tokio::test(start_paused = true)]
async fn f22_what_was_written_while_the_clock_ran_years_ahead_still_expires_and_not_early() {
    let machine = Machine::with(&[("retention.ms", "60000")]);
    let run = machine.run(async |node| {
        machine.clock.jump(10 * YEAR_MS);
        node.append(0, dated(b"early", machine.clock.now())).await.unwrap();
        machine.clock.jump(-10 * YEAR_MS);
        sleep(59 * SECOND).await;
        assert_eq!(node.bounds(0).start, Offset(0));
        sleep(3 * SECOND).await;
        assert_eq!(node.bounds(0).start, Offset(1));
    });
    run.await;
}
