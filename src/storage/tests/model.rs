//! Random appends, reads, kills and power cuts, checked against a plain list of batches.
//!
//! `SEEDS=first..last cargo test model` runs other seeds. A failing one replays exactly.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::rig::{Machine, Node, stored};
use crate::clock::SimulatedClock;
use crate::config::LogConfig;
use crate::format::batch::{self, Batch, Producer};
use crate::format::compression::Codec;
use crate::format::record::{self, Record};
use crate::format::{Offset, Timestamp, names};

const LIVES: usize = 6;
const PARTITIONS: usize = 5;
const IN_FLIGHT: usize = 5;

type Verdict = Result<(), String>;

fn ensure(holds: bool, otherwise: &str) -> Verdict {
    holds.then_some(()).ok_or_else(|| otherwise.into())
}

/// What one partition's producer has sent.
#[derive(Default)]
struct Model {
    /// An idempotent producer sends again what was not acknowledged. The other kind moves on.
    idempotent: bool,
    batches: Vec<(Offset, Batch)>,
    acknowledged: usize,
    /// No later life may end before an offset that was acknowledged or shown.
    promised: Offset,
}

impl Model {
    fn end(&self) -> Offset {
        self.batches.last().map_or(Offset(0), |(base, it)| *base + it.header.record_count.into())
    }

    fn bytes(&self, batches: Range<usize>) -> Vec<u8> {
        self.batches[batches]
            .iter()
            .map(|(base, it)| stored(it, *base))
            .collect::<Vec<_>>()
            .concat()
    }

    fn invent(&mut self, rng: &mut Rng) {
        let bytes = match rng.u8(..40) {
            0 => rng.usize(100_000..200_000),
            1..6 => rng.usize(..20_000),
            _ => rng.usize(..600),
        };
        let (count, base) = (rng.i32(1..4), self.end());
        let value = [rng.u64(..).to_le_bytes()].repeat(bytes / 8 / count as usize).concat();
        let record = |delta| Record {
            timestamp_delta: rng.i64(0..50),
            ..Record::new(delta, None, Some(&value))
        };
        let records: Vec<_> = (0..count).map(record).collect();
        let producer = match self.idempotent {
            true => Producer { id: 1, epoch: 0, base_sequence: base.0 as i32 },
            false => Producer::NONE,
        };
        let time = Timestamp(SimulatedClock::START.0 + base.0);
        self.batches.push((base, Batch::build(&records, time, Codec::None, producer)));
    }

    fn first_at(&self, time: Timestamp) -> Option<(Timestamp, Offset)> {
        let mut records = self.batches.iter().flat_map(|(base, Batch { header, records })| {
            record::iter(records)
                .map(|it| (header.timestamp_of(&it), *base + it.offset_delta.into()))
        });
        records.find(|(timestamp, _)| *timestamp >= time)
    }
}

/// After a recovery the log must be a prefix of what was sent, and hold all that was promised.
async fn check(node: &Node, index: usize, model: &RefCell<Model>) -> Verdict {
    let found = node.read_all(index).await.map_err(|error| error.to_string())?;
    let end = node.partition(index).bounds().map_err(|error| error.to_string())?.high_watermark;
    let mut model = model.borrow_mut();
    ensure(end >= model.promised, "lost an acknowledged record")?;
    let kept = model.batches.partition_point(|(base, _)| *base < end);
    ensure(found == model.bytes(0..kept), "the log is not what was sent")?;
    model.promised = end;
    if !model.idempotent {
        model.batches.truncate(kept);
        model.acknowledged = kept;
    }
    Ok(())
}

async fn produce(node: &Node, index: usize, model: &RefCell<Model>, mut rng: Rng) -> Verdict {
    let mut in_flight = VecDeque::new();
    loop {
        for _ in in_flight.len()..rng.usize(1..=IN_FLIGHT) {
            let mut model = model.borrow_mut();
            let next = model.acknowledged + in_flight.len();
            if next == model.batches.len() {
                model.invent(&mut rng);
            }
            in_flight.push_back(node.append(index, model.batches[next].1.clone()));
        }
        if let Some(oldest) = in_flight.pop_front() {
            let appended = oldest.await.map_err(|error| error.to_string())?;
            let mut model = model.borrow_mut();
            let (base, batch) = &model.batches[model.acknowledged];
            ensure(appended.base_offset == *base, "a batch was repeated or reordered")?;
            model.promised = model.promised.max(*base + batch.header.record_count.into());
            model.acknowledged += 1;
        }
        let pause = if rng.u8(..24) == 0 { rng.u64(..2500) } else { rng.u64(..3) };
        sleep(Duration::from_millis(pause)).await;
    }
}

async fn consume(node: &Node, index: usize, model: &RefCell<Model>, mut rng: Rng) -> Verdict {
    let mut next = Offset(0);
    loop {
        sleep(Duration::from_millis(rng.u64(..60))).await;
        let end = node.partition(index).bounds().map_err(|error| error.to_string())?.high_watermark;
        model.borrow_mut().promised = end;
        if rng.u8(..4) == 0 {
            next = Offset(rng.i64(0..=end.0));
            let time = Timestamp(SimulatedClock::START.0 + next.0);
            let expected = model.borrow().first_at(time).filter(|(_, offset)| *offset < end);
            let found = node.find_time(index, time).await;
            ensure(expected.is_none() || found == expected, "a time look-up went wrong")?;
        }
        let fetched =
            node.read(index, next, rng.usize(..50_000)).await.map_err(|it| it.to_string())?;
        let (model, found) = (model.borrow(), fetched.pieces.concat());
        let first = model.batches.partition_point(|(base, _)| *base <= next).saturating_sub(1);
        let count = batch::split(&found).count();
        ensure(found == model.bytes(first..first + count), "a read gave the wrong batches")?;
        next = fetched.next;
    }
}

/// After a clean stop, the files must be the batches, with every index entry that Kafka makes.
async fn check_files(machine: &Machine, index: usize, expected: &[u8]) -> Verdict {
    let (mut logs, interval) = (Vec::new(), machine.configs[index].index_interval_bytes);
    let indexes = machine.files(index, names::INDEX).await;
    for (path, index_path) in machine.files(index, names::LOG).await.iter().zip(&indexes) {
        let log = machine.volume.read(path).await.unwrap();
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
        ensure(machine.volume.read(index_path).await.unwrap() == entries.concat(), "a bad index")?;
        logs.push(log);
    }
    ensure(logs.concat() == expected, "the files are not the log")
}

fn random_config(rng: &mut Rng) -> LogConfig {
    let mut pick = |values: &[&'static str]| values[rng.usize(..values.len())];
    LogConfig::with(&[
        ("segment.bytes", pick(&["5000", "150000", "1000000", "1073741824"])),
        ("segment.ms", pick(&["400", "604800000", "604800000"])),
        ("index.interval.bytes", pick(&["0", "300", "4096"])),
    ])
}

async fn simulate(seed: u64, skipped_syncs: Option<&'static str>) -> Verdict {
    let mut rng = Rng::with_seed(seed);
    let mut machine = Machine::new(seed, (0..PARTITIONS).map(|_| random_config(&mut rng)));
    machine.memory_bytes = [256 << 10, 8 << 20][rng.usize(..2)];
    machine.descriptors = [8, 64][rng.usize(..2)];
    skipped_syncs.into_iter().for_each(|part| machine.disk.skip_syncs_of(part));
    let model = |index: usize| {
        RefCell::new(Model { idempotent: index.is_multiple_of(2), ..Model::default() })
    };
    let models: Vec<_> = (0..PARTITIONS).map(model).collect();
    let boot = async |shards| {
        let node = machine.boot(shards).await.map_err(|error| error.to_string())?;
        try_join_all(models.iter().enumerate().map(|(index, it)| check(&node, index, it))).await?;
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
            let span = Duration::from_millis([rng.u64(..300), rng.u64(..3000)][rng.usize(..2)]);
            let clients = models.iter().enumerate().map(|(index, model)| {
                let (producing, consuming) = (rng.fork(), rng.fork());
                futures_util::future::try_join(
                    produce(&node, index, model, producing),
                    consume(&node, index, model, consuming),
                )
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
        let logs = try_join_all((0..PARTITIONS).map(|index| node.read_all(index))).await.unwrap();
        node.close().await;
        Ok::<_, String>(logs)
    };
    for (index, log) in machine.until_killed(last_life).await?.iter().enumerate() {
        check_files(&machine, index, log).await?;
    }
    Ok(())
}

/// Each seed has a runtime of its own, so that it does not depend on those before it.
fn run(seed: u64, skipped_syncs: Option<&'static str>) -> Verdict {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(simulate(seed, skipped_syncs))
}

fn seeds() -> Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or("0..40".into());
    let (first, last) = text.split_once("..").expect("SEEDS is first..last");
    first.parse().unwrap()..last.parse().unwrap()
}

#[test]
fn f01_f02_kills_and_power_cuts_lose_repeat_and_reorder_nothing() {
    for seed in seeds() {
        assert_eq!(run(seed, None), Ok(()), "with SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn without_the_journals_sync_the_model_finds_a_loss() {
    let mut failures = (0..40).filter_map(|seed| run(seed, Some("journal/")).err());
    assert!(failures.any(|failure| failure == "lost an acknowledged record"));
}

#[test]
fn without_the_segments_sync_the_model_fails() {
    assert!((0..40).any(|seed| run(seed, Some(".log")).is_err()));
}
