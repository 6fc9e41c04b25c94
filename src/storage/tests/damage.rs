//! Damaged files. What can be rebuilt is rebuilt. Otherwise the partition fails, or the reads that
//! touch the damage do, and nothing is cut.

use futures_util::future::try_join_all;

use super::*;
use crate::disk::BLOCK;

const BATCHES: usize = 50;
const BATCH_BYTES: usize = 1070;

/// Returns a cleanly stopped machine and the bytes of its partition 0, which has two closed
/// segments and an active one.
async fn stopped_machine() -> (Machine, Vec<u8>) {
    let config = LogConfig::with(&[("segment.bytes", "20000")]);
    let machine = Machine::new(1, [config.clone(), config]);
    let log = machine.run_and_stop(async |node| fill(node, BATCHES, 1000).await).await;
    assert_eq!(log.len(), BATCHES * BATCH_BYTES);
    (machine, log)
}

async fn look_up_everything(node: &Node, log: &[u8]) {
    for (offset, expected) in (0..).zip(log.chunks(BATCH_BYTES)).step_by(3) {
        assert!(node.read(0, Offset(offset), 1).await.unwrap().pieces.concat() == expected);
        let time = Timestamp(SimulatedClock::START.0 + offset);
        assert_eq!(node.find_time(0, time).await, Some((time, Offset(offset))));
    }
}

#[tokio::test(start_paused = true)]
async fn f08_indexes_that_are_missing_short_long_or_wrong_are_rebuilt_as_they_were() {
    for damage in ["missing", "short", "long", "flipped"] {
        let (machine, log) = stopped_machine().await;
        let mut paths = machine.files(0, names::INDEX).await;
        paths.extend(machine.files(0, names::TIME_INDEX).await);
        let volume = &machine.volume;
        let contents = async || try_join_all(paths.iter().map(|path| volume.read(path))).await;
        let originals = contents().await.unwrap();
        for (path, original) in paths.iter().zip(&originals) {
            match damage {
                "missing" => volume.remove(path).await.unwrap(),
                "short" => volume.replace(path, original.slice(..5)).await.unwrap(),
                "long" => volume.replace(path, original.repeat(2).into()).await.unwrap(),
                _ => machine.flip_bit(path, 7 * 8).await,
            }
        }
        let run = machine.run(async |node| {
            look_up_everything(node, &log).await;
            sleep(SECOND).await;
            assert_eq!(contents().await.unwrap(), originals, "{damage}");
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f05_f06_no_flipped_bit_in_a_batch_is_served() {
    let (machine, log) = stopped_machine().await;
    let run = machine.run(async |node| {
        for bit in (0..80 * 8).map(|bit| BATCH_BYTES * 8 + bit) {
            machine.flip_bit(SEGMENT, bit).await;
            let before = node.read(0, Offset(0), 100_000).await.unwrap();
            assert!(before.pieces.concat() == log[..BATCH_BYTES], "bit {bit}");
            assert!(node.read(0, Offset(1), 100_000).await.is_err(), "bit {bit}");
            machine.flip_bit(SEGMENT, bit).await;
        }
        assert!(node.specs[0].status.has_fault());
        assert!(node.log().await == log);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f18_a_missing_closed_segment_is_not_skipped_and_the_rest_still_works() {
    let (machine, _) = stopped_machine().await;
    machine.volume.remove(&machine.files(0, names::LOG).await[1]).await.unwrap();
    let run = machine.run(async |node| {
        node.store(0).first_checked().await;
        assert!(node.specs[0].status.has_fault());
        assert!(node.read(0, Offset(20), 1000).await.is_err());
        assert_eq!(node.read(0, Offset(40), 1000).await.unwrap().records, 1);
        assert_eq!(node.append(0, batch(1, 10)).await.unwrap().base_offset, Offset(50));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f18_a_lost_directory_is_not_made_anew() {
    let (machine, _) = stopped_machine().await;
    machine.volume.remove_dir("t-0").await.unwrap();
    let run = machine.run(async |node| {
        assert!(node.append(0, batch(1, 10)).await.is_err() && node.partition(0).bounds().is_err());
        node.append(1, batch(1, 10)).await.unwrap();
        assert!(machine.volume.list("t-0").await.is_err());
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f18_journaled_records_wait_for_a_lost_segment_to_be_restored() {
    let (machine, mut log) = stopped_machine().await;
    log.extend(machine.run(async |node| fill(node, 3, 10).await).await);
    let path = &machine.files(0, names::LOG).await[2];
    let backup = machine.volume.read(path).await.unwrap();
    machine.volume.remove(path).await.unwrap();
    machine.volume.sync_dir("t-0", SyncPoint::Probe).await.unwrap();
    for _ in 0..2 {
        let run = machine.run(async |node| {
            assert!(node.partition(0).bounds().is_err());
            assert!(node.append(0, batch(1, 10)).await.is_err());
            // Enough to go round the journal.
            for _ in 0..400 {
                node.append(1, batch(1, 10)).await.unwrap();
            }
        });
        run.await;
    }
    machine.volume.replace(path, backup).await.unwrap();
    assert!(machine.read_log().await == log);
}

#[tokio::test(start_paused = true)]
async fn f07_a_bad_last_frame_is_kept_aside_and_a_lost_journal_file_stops_start_up() {
    let machine = Machine::with(&[]);
    machine.run(async |node| fill(node, 3, 10).await).await;
    machine.volume.rename(JOURNAL, "elsewhere").await.unwrap();
    assert!(machine.until_killed(machine.boot(1)).await.is_err());
    machine.volume.rename("elsewhere", JOURNAL).await.unwrap();

    machine.flip_bit(JOURNAL, (2 * BLOCK + 50) * 8).await;
    let run = machine.run(async |node| node.envs[0].stats.bytes_set_aside.get());
    assert_eq!(run.await, BLOCK as u64);
    assert!(machine.holds(".sapwood/aside", &[2; 10]).await);
}

#[tokio::test(start_paused = true)]
async fn f07_a_torn_end_is_cut_and_kept_aside() {
    let (machine, log) = stopped_machine().await;
    let path = &machine.files(0, names::LOG).await[2];
    let whole = machine.volume.read(path).await.unwrap();
    machine.volume.replace(path, [&whole, &b"torn"[..]].concat().into()).await.unwrap();
    assert!(machine.read_log().await == log);
    assert_eq!(machine.volume.read(path).await.unwrap(), whole);
    let kept = &machine.volume.list(".sapwood/aside").await.unwrap()[0].name;
    assert_eq!(machine.volume.read(&format!(".sapwood/aside/{kept}")).await.unwrap(), "torn");
}

#[tokio::test(start_paused = true)]
async fn a_log_file_of_zeros_costs_nothing_at_the_end_of_the_log_inside_it_or_beyond() {
    for (offset, len) in [(53, 8192), (53, 100), (51, 4096), (7, 4096), (900, 4096), (900, 0)] {
        let (machine, mut log) = stopped_machine().await;
        log.extend(machine.run(async |node| fill(node, 3, 10).await).await);
        let path = names::segment_path("t-0", Offset(offset), names::LOG);
        machine.volume.replace(&path, vec![0; len].into()).await.unwrap();
        // A torn write must not make its name pass for the end of the log.
        let active = names::segment_path("t-0", Offset(36), names::LOG);
        let torn = [&machine.volume.read(&active).await.unwrap(), &[9; 500][..]].concat();
        machine.volume.replace(&active, torn.into()).await.unwrap();
        for end in [53, 54] {
            let run = machine.run(async |node| {
                assert!(node.log().await.starts_with(&log), "{offset}");
                assert_eq!(node.append(0, batch(1, 10)).await.unwrap().base_offset, Offset(end));
            });
            run.await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_partition_never_takes_over_records_that_it_finds() {
    let machine = Machine::with(&[]);
    machine.volume.create_dir("t-0").await.unwrap();
    machine.volume.sync_dir("", SyncPoint::Probe).await.unwrap();
    machine.volume.replace(SEGMENT, "someone's records".into()).await.unwrap();
    assert!(machine.run(async |node| node.append(0, batch(1, 10)).await).await.is_err());
    assert_eq!(machine.volume.read(SEGMENT).await.unwrap(), "someone's records");
}

#[tokio::test(start_paused = true)]
async fn f16_a_damaged_checkpoint_stops_start_up() {
    let (machine, _) = stopped_machine().await;
    let path = ".sapwood/checkpoints/1-0";
    let len = machine.volume.read(path).await.unwrap().len();
    // Each header stands in for the other, and they may not yet cover the last commit.
    for bit in (40 * 8..len * 8 / 2).step_by(7) {
        machine.flip_bit(path, bit).await;
        assert!(machine.until_killed(machine.boot(1)).await.is_err(), "bit {bit}");
        machine.flip_bit(path, bit).await;
    }
}
