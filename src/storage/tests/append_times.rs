//! A record's append time is known to a second or 5% of its age, whatever has happened since.

use fastrand::Rng;

use super::*;
use crate::storage::journal::MAX_ENTRY_BYTES;

/// A record that is just too large for the journal, and goes straight to its segment.
const DIRECT: usize = MAX_ENTRY_BYTES;

/// Checks the append time of every offset against `times`, from which it first drops the records
/// that a crash has taken.
fn check(node: &Node, index: usize, times: &mut Vec<Timestamp>) {
    let partition = node.partition(index);
    let end = partition.bounds().unwrap().high_watermark;
    times.truncate(end.0 as usize);
    assert_eq!(partition.appended_at(end), None);
    for (offset, time) in (0..).zip(times) {
        assert_close(node, partition.appended_at(Offset(offset)), *time);
    }
}

#[track_caller]
fn assert_close(node: &Node, found: Option<Timestamp>, time: Timestamp) {
    let error = found.unwrap().since(time);
    let age = node.now().since(time);
    assert!(error.abs() <= 1000.max(age / 20), "off by {error} ms at an age of {age} ms");
}

/// Appends in bursts, trickles and silences, for ever, and notes the times. The records' own
/// timestamps are far off.
async fn produce(node: &Node, sizes: &[usize], times: &mut Vec<Timestamp>, mut rng: Rng) {
    loop {
        times.push(node.now());
        node.append(1, batch(0, sizes[rng.usize(..sizes.len())])).await.unwrap();
        let longest = rng.choice([5, 400, 400, 1500, 1500, 8000]).unwrap();
        sleep(Duration::from_millis(rng.u64(..longest))).await;
    }
}

async fn append_across_crashes(sizes: &[usize]) {
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let segment_ms = rng.choice(["7000", "604800000"]).unwrap();
        let machine = Machine::new(seed, vec![LogConfig::with(&[("segment.ms", segment_ms)]); 2]);
        let mut times = Vec::new();
        for _ in 0..6 {
            let run = async {
                let node = machine.boot(rng.usize(1..3)).await.unwrap();
                check(&node, 1, &mut times);
                let span = Duration::from_millis(rng.u64(..25_000));
                let _ = timeout(span, produce(&node, sizes, &mut times, rng.fork())).await;
                check(&node, 1, &mut times.clone());
                if rng.u8(..4) == 0 {
                    node.close().await;
                }
            };
            machine.until_killed(run).await;
            if rng.bool() {
                machine.disk.cut_power();
            }
            sleep(rng.choice([0, 5, 60]).unwrap() * SECOND).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn journaled_commits_keep_their_times_through_stops_kills_and_power_cuts() {
    append_across_crashes(&[SMALL]).await;
}

#[tokio::test(start_paused = true)]
async fn direct_commits_keep_their_times_through_stops_kills_and_power_cuts() {
    append_across_crashes(&[DIRECT]).await;
}

#[tokio::test(start_paused = true)]
async fn mixed_commits_keep_their_times_through_stops_kills_and_power_cuts() {
    append_across_crashes(&[SMALL, DIRECT]).await;
}

#[tokio::test(start_paused = true)]
async fn a_direct_commit_does_not_overtake_the_entry_that_dates_the_end_of_a_silence() {
    for seed in 0..150 {
        let machine = Machine::new(seed, [LogConfig::with(&[])]);
        let run = machine.run(async |node| {
            let mut times = vec![node.now()];
            node.append(0, batch(0, DIRECT)).await.unwrap();
            sleep(5 * SECOND).await;
            for _ in 0..2 {
                times.push(node.now());
                drop(node.append(0, batch(0, DIRECT)));
                tokio::task::yield_now().await;
            }
            sleep(Duration::from_millis(seed % 6)).await;
            times
        });
        let mut times = run.await;
        let run = machine.run(async |node| {
            check(node, 0, &mut times);
            // Nor does the date of a lost record pass to the one that takes its offset.
            sleep(5 * SECOND).await;
            times.push(node.now());
            node.append(0, batch(0, SMALL)).await.unwrap();
            check(node, 0, &mut times);
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_offset_below_the_log_start_counts_from_there() {
    let machine = Machine::with(&[]);
    let run = machine.run(async |node| {
        assert_eq!(node.partition(0).appended_at(Offset(0)), None);
        node.append(0, batch(0, SMALL)).await.unwrap();
        sleep(5 * SECOND).await;
        let time = node.now();
        node.append(0, batch(0, SMALL)).await.unwrap();
        node.delete_before(0, Offset(1)).await;
        assert_close(node, node.partition(0).appended_at(Offset(0)), time);
        node.delete_before(0, Offset(2)).await;
        assert_eq!(node.partition(0).appended_at(Offset(0)), None);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn an_offset_that_compaction_has_emptied_counts_from_the_next_record() {
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.bytes", "500"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let check = async |node: &Node, times: &[Timestamp]| {
        let records = decode(&node.log().await);
        assert!(records.len() < times.len() / 2);
        for offset in (0..times.len() as i64).map(Offset) {
            let next = records.iter().find(|record| record.offset >= offset).unwrap().offset;
            assert_close(node, node.partition(0).appended_at(offset), times[next.0 as usize]);
        }
    };
    for seed in 0..5 {
        let mut machine = Machine::new(seed, [LogConfig::with(&settings)]);
        machine.cleaner_backoff = None;
        let run = machine.run(async |node| {
            let mut rng = Rng::with_seed(seed);
            let mut times = Vec::new();
            for round in 1..=120 {
                let keys = [0, 1].map(|_| [if rng.u8(..8) == 0 { rng.u8(..) } else { 0 }]);
                let records = [0, 1].map(|at| Record::new(at, Some(&keys[at as usize]), Some(b"")));
                sleep(Duration::from_millis(rng.choice([10, 10, 3000]).unwrap())).await;
                times.extend([node.now(); 2]);
                let batch = Batch::build(&records, node.now(), Codec::None, Producer::NONE);
                node.append(0, batch).await.unwrap();
                if round % 40 == 0 {
                    node.compact_now(0).await;
                }
            }
            check(node, &times).await;
            times
        });
        let times = run.await;
        machine.run(async |node| check(node, &times).await).await;
    }
}
