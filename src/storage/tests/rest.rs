//! Partitions at rest cost nothing, and keep every promise.

use std::future::pending;

use futures_util::future::try_join_all;
use rustix::io::Errno;

use super::*;
use crate::storage::Partition;
use crate::storage::checkpoint::{Checkpoint, Ending};
use crate::storage::state_log::StateLog;

const MANY: usize = 100;
const CHECKPOINT: &str = ".sapwood/checkpoints/1-0";
/// An idle partition is at rest after this long, unless it lingers.
const SETTLED: Duration = Duration::from_secs(25);
/// Even one that lingers is at rest after this long.
const LINGERED: Duration = Duration::from_secs(925);

fn machine_with(count: usize) -> Machine {
    Machine::new(1, vec![LogConfig::with(&[]); count])
}

async fn write_to_each_and_settle(node: &Node) {
    let appends = (0..node.specs.len()).map(|index| node.append(index, dated(b"v", node.now())));
    try_join_all(appends).await.unwrap();
    sleep(SETTLED).await;
}

fn segment_of(partition: usize) -> String {
    names::segment_path(&format!("t-{partition}"), Offset(0), names::LOG)
}

#[tokio::test(start_paused = true)]
async fn idle_partitions_take_no_turns_no_disk_calls_and_no_tails() {
    let machine = machine_with(MANY);
    let run = machine.run(async |node| {
        write_to_each_and_settle(node).await;
        let env = &node.envs[0];
        let costs = || (env.stats.partition_visits.get(), machine.disk.partition_calls());
        let before = costs();
        sleep(600 * SECOND).await;
        assert_eq!((costs(), env.memory.tails.used()), (before, 0));

        // One that wakes is looked at a few times a second until it rests again, and no other is.
        node.append(7, dated(b"v", node.now())).await.unwrap();
        sleep(LINGERED).await;
        assert!(costs().0 - before.0 < 10 * LINGERED.as_secs());
        assert!(node.partition(7).state().is_at_rest());
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_is_written_once_a_minute_has_to_wake_only_once() {
    let machine = machine_with(1);
    let run = machine.run(async |node| {
        let mut rests = 0;
        for _ in 0..20 {
            fill(node, 1, SMALL).await;
            sleep(60 * SECOND).await;
            rests += usize::from(node.partition(0).state().is_at_rest());
        }
        assert_eq!(rests, 1);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn only_so_many_partitions_linger() {
    let machine = machine_with(600);
    machine.run_and_stop(async |_| ()).await;
    let run = machine.run(async |node| {
        write_to_each_and_settle(node).await;
        assert_eq!(node.store(0).partitions.awake_count(), 500);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn partitions_that_wait_to_be_created_take_no_turns_and_hold_up_no_append() {
    let machine = machine_with(10 * MANY);
    let run = machine.run(async |node| {
        node.append(10 * MANY - 1, batch(1, LARGE)).await.unwrap();
        assert!(node.store(0).partitions.awake_count() < MANY);
    });
    run.await;
}

#[test]
fn a_partition_fits_one_of_the_allocators_smaller_sizes() {
    let with_counts = size_of::<Partition>() + 2 * size_of::<usize>();
    assert!(with_counts <= 1280, "it takes {with_counts} bytes");
}

#[tokio::test(start_paused = true)]
async fn neither_a_start_nor_a_stop_touches_the_files_of_partitions_at_rest() {
    let mut calls = Vec::new();
    for count in [1, MANY] {
        let machine = machine_with(count);
        // This run ends in a power cut, and the others in a stop.
        machine.run(write_to_each_and_settle).await;
        for _ in 0..2 {
            let before = machine.disk.partition_calls();
            let run = machine.run(async |node| {
                let at_start = machine.disk.partition_calls() - before;
                assert_eq!(node.bounds(count - 1).high_watermark, Offset(1));
                sleep(SETTLED).await;
                let before = machine.disk.partition_calls();
                node.close().await;
                (at_start, machine.disk.partition_calls() - before)
            });
            calls.push(run.await);
        }
        assert!(machine.verify().await.1.damage.is_empty());
    }
    assert_eq!(calls, [(0, 0); 4]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_waits_for_a_swap_in_a_partition_at_rest() {
    for seed in 0..5 {
        let config = LogConfig::with(&[("cleanup.policy", "compact"), ("segment.ms", "1000")]);
        let machine = Machine { cleaner_backoff: None, ..Machine::new(seed, [config]) };
        let run = machine.run(async |node| {
            write(node, "a=1 a=2").await;
            sleep(SETTLED).await;
            assert!(node.partition(0).state().is_at_rest());
            let stopping = async {
                machine.disk.reached(SyncPoint::Records).await;
                node.close().await;
            };
            let compacting = async {
                node.compact_now(0).await;
                pending::<()>().await;
            };
            tokio::select! {
                biased;
                () = stopping => {}
                () = compacting => {}
            }
        });
        run.await;
        let checkpoint = StateLog::<Checkpoint>::load(&machine.volume, CHECKPOINT).await.unwrap();
        let saved = checkpoint.partitions.into_values().next().unwrap();
        assert_eq!((saved.swapping, saved.ending), (None, Ending::Exact), "seed {seed}");
        assert_eq!(decode(&machine.contents(names::LOG).await[0]).len(), 1, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_roll_that_falls_due_in_a_stop_leaves_the_partition_at_rest() {
    let machine = machine_with(1);
    machine.run(write_to_each_and_settle).await;
    let run = machine.run(async |node| {
        // The roll has begun before the stop, and gets its turn only after it.
        let partition = node.partition(0);
        let writer = partition.locks.writer.lock().await;
        node.configure(0, LogConfig::with(&[("segment.ms", "1000")]));
        sleep(SECOND).await;
        node.close().await;
        drop(writer);
        sleep(SECOND).await;
        assert!(node.partition(0).state().is_at_rest());
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn pauses_leave_no_trace_in_the_files() {
    let mut files = Vec::new();
    for pause in [Duration::ZERO, LINGERED] {
        let machine = Machine::with(&[("segment.bytes", "8000")]);
        let run = machine.run_and_stop(async |node| {
            for number in 0..12 {
                node.append(0, batch(number, 1000)).await.unwrap();
                sleep(pause).await;
                assert_eq!(node.partition(0).state().is_at_rest(), pause == LINGERED);
            }
        });
        run.await;
        for extension in [names::LOG, names::INDEX, names::TIME_INDEX] {
            files.push(machine.contents(extension).await);
        }
    }
    assert_eq!(files[2].len(), 2);
    assert_eq!(files[..3], files[3..]);
}

#[tokio::test(start_paused = true)]
async fn f02_what_follows_a_rest_survives_a_power_cut_with_or_without_the_journal() {
    for seed in 0..20 {
        let machine = Machine::new(seed, [LogConfig::with(&[])]);
        let run = machine.run(async |node| {
            let mut log = fill(node, 1, SMALL).await;
            sleep(SETTLED).await;
            if seed % 2 == 0 {
                machine.disk.faults().next_failure = Some((DiskCall::Write, "journal/", Errno::IO));
            }
            log.extend(fill(node, 1, if seed % 4 == 1 { SMALL } else { LARGE }).await);
            log
        });
        let log = run.await;
        assert!(machine.read_log().await == log, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn f07_the_journal_shows_a_waking_that_the_checkpoint_has_lost() {
    for bytes in [SMALL, LARGE] {
        let machine = machine_with(1);
        let run = machine.run(async |node| {
            let mut log = fill(node, 1, SMALL).await;
            sleep(SETTLED).await;
            let at_rest = machine.volume.read(CHECKPOINT).await.unwrap();
            log.extend(fill(node, 1, bytes).await);
            (log, at_rest)
        });
        let (log, at_rest) = run.await;
        machine.volume.replace(CHECKPOINT, at_rest).await.unwrap();
        assert!(machine.read_log().await == log, "{bytes}");
    }
}

#[tokio::test(start_paused = true)]
async fn f18_files_at_rest_are_checked_before_their_first_use_and_without_any() {
    let machine = machine_with(MANY);
    machine.run(write_to_each_and_settle).await;
    let [read, written, unused, padded] = [MANY - 1, MANY - 2, MANY - 3, MANY - 4];
    for index in [read, written] {
        let foreign = names::segment_path(&format!("t-{index}"), Offset(9), names::LOG);
        machine.volume.replace(&foreign, "records".into()).await.unwrap();
    }
    machine.volume.remove(&segment_of(unused)).await.unwrap();
    let whole = machine.volume.read(&segment_of(padded)).await.unwrap();
    machine.overwrite(&segment_of(padded), whole.len(), vec![0; 9000]).await;

    let run = machine.run(async |node| {
        let faults = || Vec::from_iter(node.specs.iter().filter(|spec| spec.status.has_fault()));
        assert!(faults().is_empty());
        let appending = node.append(written, batch(1, SMALL));
        assert!(node.read(read, Offset(0), 1000).await.is_err() && appending.await.is_err());
        assert!(node.read_all(padded).await.unwrap() == whole);
        assert_eq!(faults().len(), 2);

        sleep(SETTLED).await;
        assert!(faults().len() == 3 && node.partition(unused).bounds().is_err());
        assert_eq!(machine.volume.read(&segment_of(padded)).await.unwrap(), whole);
        assert_eq!(node.envs[0].stats.bytes_set_aside.get(), 0);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_start_waits_for_a_fixed_number_of_checks() {
    let machine = machine_with(600);
    machine.run_and_stop(async |_| ()).await;
    let run = machine.run(async |node| {
        node.store(0).first_checked().await;
        let first_unchecked = (0..600).find(|index| node.partition(*index).state().is_unchecked());
        assert_eq!(first_unchecked, Some(500));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f09_a_check_whose_sync_fails_for_want_of_space_is_not_made_again() {
    let machine = machine_with(1);
    machine.run(write_to_each_and_settle).await;
    machine.overwrite(SEGMENT, 5000, vec![0; 100]).await;
    let run = machine.run(async |node| {
        machine.disk.faults().next_failure = Some((DiskCall::Sync, "t-0", Errno::NOSPC));
        sleep(5 * SECOND).await;
        assert!(node.append(0, batch(1, SMALL)).await.is_err());
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f23_a_check_that_lacks_a_descriptor_is_made_again() {
    let machine = machine_with(1);
    machine.run(write_to_each_and_settle).await;
    let run = machine.run(async |node| {
        machine.disk.faults().next_failure = Some((DiskCall::Open, "t-0", Errno::MFILE));
        sleep(2 * SECOND).await;
        assert!(machine.disk.faults().next_failure.is_none());
        assert!(!node.partition(0).state().is_unchecked());
        assert_eq!(decode(&node.log().await).len(), 1);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_partition_at_rest_rolls_and_expires_on_time_by_the_settings_that_it_has_then() {
    let machine = machine_with(1);
    machine.run(write_to_each_and_settle).await;
    let run = machine.run(async |node| {
        let segments = async || machine.files(0, names::LOG).await.len();
        sleep(5 * SECOND).await;
        node.configure(0, LogConfig::with(&[("segment.ms", "60000"), ("retention.ms", "120000")]));
        sleep(28 * SECOND).await;
        assert_eq!(segments().await, 1);
        sleep(3 * SECOND).await;
        assert_eq!(segments().await, 2);
        sleep(57 * SECOND).await;
        assert!(node.partition(0).state().is_at_rest() && node.bounds(0).start == Offset(0));
        sleep(3 * SECOND).await;
        assert_eq!(node.bounds(0).start, Offset(1));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f22_deadlines_follow_a_clock_that_jumps_ahead_and_is_then_accepted() {
    let machine = machine_with(1);
    let run = machine.run(async |node| {
        write_to_each_and_settle(node).await;
        machine.clock.jump(YEAR_MS);
        sleep(SETTLED).await;
        assert_eq!((node.envs[0].stats.rolls_by_time.get(), node.bounds(0).start), (1, Offset(0)));
        node.envs[0].expiry.resume(&*machine.clock);
        sleep(SECOND).await;
        assert_eq!(node.bounds(0).start, Offset(1));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_epoch_reaches_the_file_once_it_has_a_batch() {
    let mut machine = machine_with(1);
    // A power cut might spoil the text files, which would have them written again.
    machine
        .until_killed(async { write_to_each_and_settle(&machine.boot(1).await.unwrap()).await })
        .await;
    machine.epochs.begin(5, Offset(0)..Offset(1));
    let run = machine.run(async |node| {
        let file = async || machine.volume.read("t-0/leader-epoch-checkpoint").await.unwrap();
        sleep(SETTLED).await;
        assert_eq!(file().await, "0\n1\n0 0\n");
        fill(node, 1, SMALL).await;
        sleep(2 * SECOND).await;
        assert_eq!(file().await, "0\n2\n0 0\n5 1\n");
    });
    run.await;
}
