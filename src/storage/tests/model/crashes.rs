//! Appends and reads on logs that keep everything: each must stay a prefix of what was sent.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{try_join, try_join_all};
use tokio::time::{sleep, timeout};

use super::*;
use crate::clock::SimulatedClock;
use crate::config::LogConfig;
use crate::format::batch;
use crate::format::compression::Codec;
use crate::format::record::{self, Record};
use crate::format::{Timestamp, names};
use crate::storage::tests::rig::{Machine, stored};

const LIVES: usize = 6;
const PARTITIONS: usize = 5;

impl Sent {
    fn bytes(&self, batches: Range<usize>) -> Vec<u8> {
        let batches = self.batches[batches].iter();
        batches.map(|(base, it)| stored(it, *base)).collect::<Vec<_>>().concat()
    }

    fn first_at(&self, time: Timestamp) -> Option<(Timestamp, Offset)> {
        let mut records = self.batches.iter().flat_map(|(base, Batch { header, records })| {
            record::iter(records)
                .map(|it| (header.timestamp_of(&it), *base + it.offset_delta.into()))
        });
        records.find(|(timestamp, _)| *timestamp >= time)
    }
}

fn invent(sent: &Sent, rng: &mut Rng) -> Batch {
    let bytes = match rng.u8(..40) {
        0 => rng.usize(100_000..200_000),
        1..6 => rng.usize(..20_000),
        _ => rng.usize(..600),
    };
    let count = rng.i32(1..4);
    let value = rng.u64(..).to_le_bytes().repeat(bytes / 8 / count as usize);
    let record = |delta| Record {
        timestamp_delta: rng.i64(0..50),
        ..Record::new(delta, None, Some(&value))
    };
    let records: Vec<_> = (0..count).map(record).collect();
    let time = Timestamp(SimulatedClock::START.0 + sent.end().0);
    Batch::build(&records, time, Codec::None, sent.producer())
}

/// After a recovery the log must be a prefix of what was sent, and hold all that was promised.
async fn check(node: &Node, index: usize, sent: &RefCell<Sent>) -> Verdict {
    let found = node.read_all(index).await.map_err(text)?;
    let end = node.partition(index).bounds().map_err(text)?.high_watermark;
    let mut sent = sent.borrow_mut();
    ensure(end >= sent.promised, "lost an acknowledged record")?;
    let kept = sent.batches.partition_point(|(base, _)| *base < end);
    ensure(found == sent.bytes(0..kept), "the log is not what was sent")?;
    sent.promised = end;
    if !sent.idempotent {
        sent.batches.truncate(kept);
        sent.acknowledged = kept;
    }
    Ok(())
}

async fn consume(node: &Node, index: usize, sent: &RefCell<Sent>, mut rng: Rng) -> Verdict {
    let mut next = Offset(0);
    loop {
        sleep(Duration::from_millis(rng.u64(..60))).await;
        let end = node.partition(index).bounds().map_err(text)?.high_watermark;
        sent.borrow_mut().promised = end;
        if rng.u8(..4) == 0 {
            next = Offset(rng.i64(0..=end.0));
            let time = Timestamp(SimulatedClock::START.0 + next.0);
            let expected = sent.borrow().first_at(time).filter(|(_, offset)| *offset < end);
            let found = node.find_time(index, time).await;
            ensure(expected.is_none() || found == expected, "a time look-up went wrong")?;
        }
        let fetched = node.read(index, next, rng.usize(..50_000)).await.map_err(text)?;
        let (sent, found) = (sent.borrow(), fetched.pieces.concat());
        let first = sent.batches.partition_point(|(base, _)| *base <= next).saturating_sub(1);
        let count = batch::split(&found).count();
        ensure(found == sent.bytes(first..first + count), "a read gave the wrong batches")?;
        next = fetched.next;
    }
}

/// After a clean stop, the files must be the batches, with every index entry that Kafka makes.
async fn check_files(machine: &Machine, index: usize, expected: &[u8]) -> Verdict {
    let (mut logs, interval) = (Vec::new(), machine.configs[index].index_interval_bytes);
    for path in machine.files(index, names::LOG).await {
        let log = machine.volume.read(&path).await.map_err(text)?;
        let base = batch::split(&log).next().map_or(Offset(0), |(header, _)| header.base_offset);
        let (mut entries, mut at, mut last) = (Vec::new(), 0, 0);
        for (header, bytes) in batch::split(&log) {
            if at - last > interval {
                entries.extend(
                    [(header.last_offset() - base) as u32, at as u32].map(u32::to_be_bytes),
                );
                last = at;
            }
            at += bytes.len();
        }
        let path = path.replace(names::LOG, names::INDEX);
        let found = machine.volume.read(&path).await.map_err(text)?;
        ensure(found == entries.concat(), &format!("{path} is wrong"))?;
        logs.push(log);
    }
    let files = machine.volume.list(&format!("t-{index}")).await.map_err(text)?;
    ensure(files.len() == 3 * logs.len() + 2, "a file is left over")?;
    ensure(logs.concat() == expected, "the files are not the log")
}

fn random_config(rng: &mut Rng) -> LogConfig {
    LogConfig::with(&[
        ("segment.bytes", pick(rng, &["5000", "150000", "1000000", "1073741824"])),
        ("segment.ms", pick(rng, &["400", "604800000", "604800000"])),
        ("index.interval.bytes", pick(rng, &["0", "300", "4096"])),
    ])
}

async fn simulate(seed: u64, skipped_syncs: Option<&'static str>) -> Verdict {
    let mut rng = Rng::with_seed(seed);
    let mut machine = Machine::new(seed, (0..PARTITIONS).map(|_| random_config(&mut rng)));
    machine.memory_bytes = pick(&mut rng, &[256 << 10, 8 << 20]);
    machine.descriptors = pick(&mut rng, &[8, 64]);
    skipped_syncs.into_iter().for_each(|part| machine.disk.skip_syncs_of(part));
    let sent = |index: usize| Sent { idempotent: index.is_multiple_of(2), ..Sent::default() };
    let sent: Vec<_> = (0..PARTITIONS).map(sent).map(RefCell::new).collect();
    let boot = async |shards| {
        let node = machine.boot(shards).await.map_err(text)?;
        try_join_all(sent.iter().enumerate().map(|(index, it)| check(&node, index, it))).await?;
        Ok::<_, String>(node)
    };

    for _ in 0..LIVES {
        if rng.u8(..3) == 0 {
            let cut_short = timeout(Duration::from_millis(rng.u64(..300)), boot(rng.usize(1..4)));
            machine.until_killed(cut_short).await.map_or(Ok(()), |booted| booted.map(drop))?;
            machine.disk.cut_power();
        }
        let life = async {
            let node = boot(rng.usize(1..4)).await?;
            let longest = pick(&mut rng, &[300, 3000]);
            let span = Duration::from_millis(rng.u64(..longest));
            let clients = sent.iter().enumerate().map(|(index, sent)| {
                let producing = produce((&node, index), sent, rng.fork(), invent);
                try_join(producing, consume(&node, index, sent, rng.fork()))
            });
            timeout(span, try_join_all(clients)).await.map_or(Ok(()), |ended| ended.map(drop))
        };
        machine.until_killed(life).await?;
        if rng.u8(..4) > 0 {
            machine.disk.cut_power();
        }
    }

    let last_life = async {
        let node = boot(2).await?;
        let logs = try_join_all((0..PARTITIONS).map(|index| node.read_all(index))).await;
        node.close().await;
        logs.map_err(text)
    };
    for (index, log) in machine.until_killed(last_life).await?.iter().enumerate() {
        check_files(&machine, index, log).await?;
    }
    Ok(())
}

#[test]
fn f01_f02_kills_and_power_cuts_lose_repeat_and_reorder_nothing() {
    for_each_seed(0..40, async |seed| simulate(seed, None).await);
}

#[test]
fn without_the_journals_sync_the_model_finds_a_loss() {
    let mut failures = (0..40).filter_map(|seed| run(simulate(seed, Some("journal/"))).err());
    assert!(failures.any(|failure| failure.contains("acknowledged")));
}

#[test]
fn without_the_segments_sync_the_model_fails() {
    assert!((0..40).any(|seed| run(simulate(seed, Some(".log"))).is_err()));
}
