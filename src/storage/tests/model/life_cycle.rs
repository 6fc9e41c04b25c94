//! Appends, rolls, setting changes, retention and compaction together: a record may go only for a
//! reason, and then stays gone.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{try_join_all, try_join3};
use tokio::time::{sleep, timeout};

use super::*;
use crate::config::LogConfig;
use crate::format::compression::Codec;
use crate::format::record::Record;
use crate::format::{Timestamp, names};
use crate::storage::ReadError;
use crate::storage::tests::rig::{Machine, Plain, decode, stored};

const LIVES: usize = 6;
const PARTITIONS: usize = 3;
const RETENTION_MS: i64 = 1500;
const TOMBSTONE_MS: i64 = 700;

#[derive(Default)]
struct Model {
    sent: RefCell<Sent>,
    /// Every record that was sent, at the index of its offset.
    records: RefCell<Vec<Plain>>,
    /// The highest log start that has been shown.
    start: Cell<Offset>,
    /// How far DeleteRecords has been asked to go.
    asked_to_delete: Cell<Offset>,
    gone: RefCell<BTreeSet<Offset>>,
    was_compacted: Cell<bool>,
    was_timed: Cell<bool>,
    was_sized: Cell<bool>,
}

impl Model {
    /// No record is dated after its append, so its timestamp bounds its age.
    fn invent(&self, sent: &Sent, rng: &mut Rng, now: Timestamp) -> Batch {
        let contents: Vec<_> = (0..rng.usize(1..8))
            .map(|_| {
                let keys = pick(rng, &[4, 300]);
                let key = [rng.u16(..keys).to_be_bytes(); 20].concat();
                (key, (rng.u8(..5) > 0).then(|| rng.u32(..).to_be_bytes().repeat(rng.usize(..60))))
            })
            .collect();
        let records = (0..).zip(&contents).map(|(delta, (key, value))| Record {
            timestamp_delta: rng.i64(0..20),
            ..Record::new(delta, Some(key), value.as_deref())
        });
        let records: Vec<_> = records.collect();
        let codec = if rng.bool() { Codec::None } else { pick(rng, &Codec::ALL) };
        let batch = Batch::build(&records, Timestamp(now.0 - 20), codec, sent.producer());
        self.records.borrow_mut().extend(decode(&stored(&batch, sent.end())));
        batch
    }

    fn random_config(&self, rng: &mut Rng, index: usize) -> LogConfig {
        let policies = [["compact"; 2], ["delete"; 2], ["compact,delete", "delete"]];
        let config = LogConfig::with(&[
            ("cleanup.policy", pick(rng, &policies[index])),
            ("segment.bytes", pick(rng, &["1500", "6000", "100000"])),
            ("segment.ms", pick(rng, &["300", "604800000"])),
            ("index.interval.bytes", pick(rng, &["0", "500"])),
            ("retention.ms", pick(rng, &["-1", &RETENTION_MS.to_string()])),
            ("retention.bytes", if rng.u8(..12) == 0 { "20000" } else { "-1" }),
            ("file.delete.delay.ms", pick(rng, &["0", "500"])),
            ("delete.retention.ms", &TOMBSTONE_MS.to_string()),
            ("min.cleanable.dirty.ratio", pick(rng, &["0", "0.5"])),
            ("min.compaction.lag.ms", pick(rng, &["0", "200"])),
        ]);
        self.was_compacted.update(|was| was || config.compact);
        self.was_timed.update(|was| was || config.retention_ms.is_some());
        self.was_sized.update(|was| was || config.retention_bytes.is_some());
        config
    }

    /// Gives the bounds, having checked that they have moved only as they may.
    fn check_bounds(&self, node: &Node, index: usize) -> Result<Range<Offset>, String> {
        let bounds = node.partition(index).bounds().map_err(text)?;
        let mut sent = self.sent.borrow_mut();
        ensure(bounds.high_watermark >= sent.promised, "lost an acknowledged record")?;
        ensure(bounds.start >= self.start.get(), "the log start fell")?;
        sent.promised = bounds.high_watermark;
        let unasked = self.start.replace(bounds.start).max(self.asked_to_delete.get());
        let records = self.records.borrow();
        let expired = records.get(unasked.0 as usize..bounds.start.0 as usize).unwrap_or_default();
        let is_old =
            |it: &Plain| self.was_timed.get() && node.now().since(it.timestamp) > RETENTION_MS;
        // A segment is as old as the records that compaction has left in it.
        let is_due = |it: &Plain| is_old(it) || self.may_be_compacted(it, node.now());
        ensure(self.was_sized.get() || expired.iter().all(is_due), "a record expired early")?;
        Ok(bounds.start..bounds.high_watermark)
    }

    fn may_be_compacted(&self, record: &Plain, now: Timestamp) -> bool {
        let records = self.records.borrow();
        let mut later = records[record.offset.0 as usize + 1..].iter();
        self.was_compacted.get()
            && (later.any(|later| later.key == record.key)
                || (record.value.is_none() && now.since(record.timestamp) >= TOMBSTONE_MS))
    }

    /// `found` claims to be all that the log has in `range`. Gives those that it lacks.
    fn check_read(
        &self,
        found: &[Plain],
        range: Range<Offset>,
        now: Timestamp,
    ) -> Result<Vec<Plain>, String> {
        let mut found = found.iter().filter(|record| record.offset >= range.start).peekable();
        let mut missing = Vec::new();
        for sent in &self.records.borrow()[range.start.0 as usize..range.end.0 as usize] {
            match found.next_if(|found| found.offset == sent.offset) {
                Some(found) => {
                    ensure(found == sent, "a record changed")?;
                    ensure(!self.gone.borrow().contains(&found.offset), "a record came back")?;
                }
                None => missing.push(sent.clone()),
            }
        }
        ensure(found.next().is_none(), "a record is out of place")?;
        ensure(
            missing.iter().all(|it| self.may_be_compacted(it, now)),
            "a live record is missing",
        )?;
        Ok(missing)
    }

    /// Reads the whole log, while nothing changes it.
    async fn check_all(
        &self,
        node: &Node,
        index: usize,
        mut rng: Rng,
    ) -> Result<Vec<Plain>, String> {
        let range = self.check_bounds(node, index)?;
        let mut found = decode(&node.read_all(index).await.map_err(text)?);
        found.retain(|record| record.offset >= range.start);
        for gone in self.check_read(&found, range, node.now())? {
            let is_revived = |it: &Plain| it.offset < gone.offset && it.key == gone.key;
            ensure(
                gone.value.is_some() || !found.iter().any(is_revived),
                "a deleted key returned",
            )?;
            self.gone.borrow_mut().insert(gone.offset);
        }
        for _ in 0..found.len().min(5) {
            let time = Timestamp(found[rng.usize(..found.len())].timestamp.0 + rng.i64(-1..2));
            let expected =
                found.iter().find(|it| it.timestamp >= time).map(|it| (it.timestamp, it.offset));
            ensure(node.find_time(index, time).await == expected, "a time look-up went wrong")?;
        }
        Ok(found)
    }

    async fn consume(&self, node: &Node, index: usize, mut rng: Rng) -> Verdict {
        let mut next = Offset(0);
        loop {
            sleep(Duration::from_millis(rng.u64(..40))).await;
            let range = self.check_bounds(node, index)?;
            if rng.u8(..4) == 0 {
                next = Offset(rng.i64(range.start.0..=range.end.0));
                let time = Timestamp(node.now().0 - rng.i64(0..3000));
                let found = node.find_time(index, time).await;
                let timestamp_of =
                    |offset: Offset| self.records.borrow()[offset.0 as usize].timestamp;
                ensure(
                    found.is_none_or(|(it, at)| it >= time && it == timestamp_of(at)),
                    "a bad time",
                )?;
            }
            match node.read(index, next, rng.usize(..3000)).await {
                Ok(fetched) => {
                    self.check_read(
                        &decode(&fetched.pieces.concat()),
                        next..fetched.next,
                        node.now(),
                    )?;
                    next = fetched.next;
                }
                Err(ReadError::OutOfRange(_)) => {
                    let start = self.check_bounds(node, index)?.start;
                    ensure(
                        std::mem::replace(&mut next, start) < start,
                        "a live offset was refused",
                    )?;
                }
                Err(error) => return Err(text(error)),
            }
        }
    }

    async fn administer(&self, node: &Node, index: usize, mut rng: Rng) -> Verdict {
        loop {
            node.configure(index, self.random_config(&mut rng, index));
            sleep(Duration::from_millis(rng.u64(..1500))).await;
            if index > 0 && rng.u8(..3) == 0 {
                let offset = Offset(rng.i64(0..=self.check_bounds(node, index)?.end.0));
                self.asked_to_delete.update(|asked| asked.max(offset));
                ensure(node.delete_before(index, offset).await >= offset, "the start stayed")?;
                self.check_bounds(node, index)?;
            }
        }
    }

    /// Left alone, a compacted log comes down to the last value of each key that has one.
    async fn check_convergence(&self, machine: &Machine, node: &Node, index: usize) -> Verdict {
        let config = LogConfig::with(&[
            ("cleanup.policy", "compact"),
            ("max.compaction.lag.ms", "1"),
            ("delete.retention.ms", &TOMBSTONE_MS.to_string()),
            ("file.delete.delay.ms", "0"),
        ]);
        self.was_compacted.set(true);
        node.configure(index, config);
        sleep(Duration::from_secs(30)).await;
        let (found, range) = (
            self.check_all(node, index, Rng::with_seed(0)).await?,
            self.check_bounds(node, index)?,
        );
        let records = self.records.borrow()[range.start.0 as usize..range.end.0 as usize].to_vec();
        let latest: BTreeMap<_, _> = records.iter().map(|it| (&it.key, it)).collect();
        let live = latest.values().filter(|it| it.value.is_some()).count();
        ensure(found.len() == live, "compaction did not finish")?;
        let entries = machine.volume.list(&format!("t-{index}")).await.map_err(text)?;
        let is_waste =
            |name: &str| name.ends_with(names::CLEANED) || name.ends_with(names::DELETED);
        ensure(!entries.iter().any(|entry| is_waste(&entry.name)), "files were left behind")?;
        let segments = machine.files(index, names::LOG).await.len() as u64;
        ensure(segments == node.specs[index].stats.segments.get(), "segments were left behind")?;
        ensure(node.specs[index].stats.offline.get() == 0, "the partition was fenced")
    }
}

async fn simulate(seed: u64, skipped_syncs: Option<&'static str>) -> Verdict {
    let mut rng = Rng::with_seed(seed);
    // Each life starts with settings under which nothing goes, so that it can be checked whole.
    let mut machine =
        Machine::new(seed, vec![LogConfig::with(&[("retention.ms", "-1")]); PARTITIONS]);
    machine.memory_bytes = pick(&mut rng, &[64 << 10, 8 << 20]);
    skipped_syncs.into_iter().for_each(|part| machine.disk.skip_syncs_of(part));
    let sent = || RefCell::new(Sent { idempotent: true, ..Sent::default() });
    let models: Vec<_> =
        (0..PARTITIONS).map(|_| Model { sent: sent(), ..Model::default() }).collect();

    for _ in 0..LIVES {
        if rng.u8(..3) == 0 {
            let cut_short = timeout(Duration::from_millis(rng.u64(..200)), machine.boot(1));
            machine
                .until_killed(cut_short)
                .await
                .map_or(Ok(()), |it| it.map(drop).map_err(text))?;
            machine.disk.cut_power();
        }
        let life = async {
            let node = &machine.boot(rng.usize(1..3)).await.map_err(text)?;
            for (index, model) in models.iter().enumerate() {
                model.check_all(node, index, rng.fork()).await?;
            }
            let span = Duration::from_millis(rng.u64(..3000));
            let clients = models.iter().enumerate().map(|(index, model)| {
                let invent = |sent: &Sent, rng: &mut Rng| model.invent(sent, rng, node.now());
                try_join3(
                    model.administer(node, index, rng.fork()),
                    produce((node, index), &model.sent, rng.fork(), invent),
                    model.consume(node, index, rng.fork()),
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
        let node = machine.boot(1).await.map_err(text)?;
        let checks = models
            .iter()
            .enumerate()
            .map(|(index, it)| it.check_convergence(&machine, &node, index));
        try_join_all(checks).await.map(drop)
    };
    machine.until_killed(last_life).await
}

#[test]
fn f13_f14_f19_records_go_only_for_a_reason_and_stay_gone() {
    for_each_seed(0..25, async |seed| simulate(seed, None).await);
}

#[test]
fn without_the_sync_of_compacted_files_the_model_fails() {
    assert!((0..25).any(|seed| run(simulate(seed, Some(".log.cleaned"))).is_err()));
}
