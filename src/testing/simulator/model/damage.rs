//! Damaging one stored file. The broker must serve nothing wrong, `verify` must name the file, and
//! `repair` must lose only what it says and reuse no offset.

use std::time::Duration;

use tokio::time::timeout;

use self::Corruption::*;
use super::faults::FaultMode;
use super::{Verdict, World, ensure, one_in, pause, pick, text};
use crate::base::Offset;
use crate::base::clock::Clock;
use crate::catalog::OFFSETS_TOPIC;
use crate::disk::SyncPoint;
use crate::kafka::format::batch::{Batch, Producer};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::names::{self, LOG};
use crate::kafka::format::record::Record;
use crate::storage::offline::repair::Damage;
use crate::tools::repair::{Verification, VerifyReport};

const MOST_RECORDS_IN_A_BATCH: i64 = 4;
/// How long the journal may take to confirm the last writes. It includes the timeout of the
/// transactions that are left open, and is less than the time after which a segment's padding is
/// cut.
const CONFIRMED_WITHIN: Duration = Duration::from_millis(1100);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Corruption {
    BitFlip,
    Sector,
    Truncation,
    Removal,
}

/// A short write may tear one header, which is why there are two.
pub fn is_torn_header(damage: &Damage) -> bool {
    damage.problem.starts_with("a header")
}

impl World {
    pub async fn damage_and_repair(&self) -> Verdict {
        let is_killed = one_in(3);
        let is_confirmed = is_killed && !one_in(3);
        if is_killed {
            self.machine.until_killed(self.work_briefly(is_confirmed)).await?;
        }
        let Some((path, corruption)) = self.corrupt_a_file(is_killed, is_confirmed).await? else {
            return Ok(());
        };
        let verdict =
            self.check_verify_and_repair(&path, corruption, is_killed, is_confirmed).await;
        verdict.map_err(|why| {
            format!("after {corruption:?} of {path}, killed {is_killed}, confirmed {is_confirmed}: {why}")
        })
    }

    /// Runs the clients for a moment. With `is_confirmed`, the broker then has time to confirm its
    /// last acknowledgements in the journal.
    async fn work_briefly(&self, is_confirmed: bool) -> Verdict {
        let node = self.boot().await??;
        tokio::select! {
            biased;
            verdict = self.work(&node) => verdict?,
            () = pause(600) => {}
        }
        if is_confirmed {
            tokio::time::sleep(CONFIRMED_WITHIN).await;
        }
        Ok(())
    }

    /// Damages a random file, and returns its path and what was done to it. After a kill, damage to
    /// the last writes can be told from a torn write only if they were confirmed.
    async fn corrupt_a_file(
        &self,
        is_killed: bool,
        is_confirmed: bool,
    ) -> Verdict<Option<(String, Corruption)>> {
        let volume = &self.machine.volume;
        let dirs = volume.list("").await.map_err(text)?;
        let dir = match fastrand::u8(..if is_killed { 4 } else { 8 }) {
            0 => ".sapwood".into(),
            1 => ".sapwood/checkpoints".into(),
            2 if is_killed => ".sapwood/journal".into(),
            _ => dirs[fastrand::usize(1..dirs.len())].name.clone(),
        };
        let mut files = volume.list(&dir).await.map_err(text)?;
        let extension = pick(&[LOG, LOG, LOG, names::INDEX, names::GAPS, names::TXN_INDEX]);
        files.retain(|file| match &*dir {
            ".sapwood" => ["catalog", "run"].contains(&&*file.name),
            _ => file.len > Some(0) && (dir.starts_with('.') || file.name.ends_with(extension)),
        });
        if is_confirmed && !dir.starts_with('.') {
            // The last writes are in the active segment.
            let all = volume.list(&dir).await.map_err(text)?;
            files = Vec::from_iter(all.into_iter().rfind(|file| file.name.ends_with(LOG)));
            files.retain(|file| file.len > Some(0));
        }
        let Some(file) = fastrand::choice(files) else { return Ok(None) };
        let path = format!("{dir}/{}", file.name);
        let (corruption, at) = if dir.ends_with("journal") {
            let corruption = pick(&[BitFlip, BitFlip, Truncation, Removal]);
            let block = fastrand::u64(..pick(&[8, 40]));
            (corruption, block * 4096 + fastrand::u64(..pick(&[200, 1000])))
        } else if is_killed && !is_confirmed && !dir.starts_with('.') {
            (Removal, 0)
        } else {
            let corruption = pick(&[BitFlip, BitFlip, Sector, Truncation, Removal]);
            (corruption, fastrand::u64(..file.len.unwrap_or(0)))
        };
        let mut bytes = volume.read(&path).await.map_err(text)?.to_vec();
        let at = at as usize;
        match corruption {
            BitFlip => bytes[at] ^= 1 << fastrand::u8(..8),
            Sector => {
                let sector = bytes.iter_mut().skip(at / 512 * 512).take(512);
                sector.for_each(|byte| *byte ^= fastrand::u8(1..));
            }
            Truncation => bytes.truncate(at),
            Removal => volume.remove(&path).await.map_err(text)?,
        }
        if corruption != Removal {
            let file = volume.write(&path, bytes.into()).await.map_err(text)?;
            file.sync(SyncPoint::Probe).await.map_err(text)?;
        }
        volume.sync_dir(&dir, SyncPoint::Probe).await.map_err(text)?;
        Ok(Some((path, corruption)))
    }

    async fn check_verify_and_repair(
        &self,
        path: &str,
        corruption: Corruption,
        is_killed: bool,
        is_confirmed: bool,
    ) -> Verdict {
        let volume = &self.machine.volume;
        let report = Verification::run(volume, &()).await.map_err(text)?.report;
        let counts = |found: &&Damage| found.path.ends_with(path) || !is_torn_header(found);
        let named = Vec::from_iter(report.damage.iter().filter(counts).map(|found| &*found.path));
        // What a kill has left may be of no more use, or not yet acknowledged.
        if is_killed && named.is_empty() {
            return self.machine.until_killed(self.check_whole_or_set_aside(is_confirmed)).await;
        }
        ensure(named.contains(&&*volume.path(path)), format_args!("verify named {named:?}"))?;
        let lost: i64 =
            report.losses.iter().map(|loss| loss.offsets.end - loss.offsets.start).sum();
        let is_plain = path.starts_with(self.topics[0].name);
        let is_small = corruption != BitFlip || !is_plain || lost <= MOST_RECORDS_IN_A_BATCH;
        ensure(is_small, "a flip cost more than a batch")?;
        let may_lose = path.ends_with(LOG) || is_killed;
        ensure(may_lose || lost == 0, format_args!("it would lose {:?}", report.losses))?;

        if one_in(2) {
            self.faults.set(FaultMode::Damaged);
            self.machine.until_killed(self.read_what_is_served(is_killed)).await?;
            self.clear_faults();
            // The broker may have been in the middle of rebuilding an index.
            self.machine.disk.cut_power();
        }
        if path.contains("checkpoints") || path.ends_with("run") {
            for partition in self.partitions() {
                partition.log.borrow_mut().forget_start();
            }
        }
        if one_in(2) {
            let cut_short = Duration::from_millis(fastrand::u64(..1500));
            timeout(cut_short, self.repair()).await.unwrap_or(Ok(()))?;
            self.machine.disk.cut_power();
        }
        self.repair().await?;
        self.machine.disk.cut_power();
        self.check_stored().await?;
        self.machine.until_killed(self.check_repaired()).await
    }

    async fn check_whole_or_set_aside(&self, is_confirmed: bool) -> Verdict {
        let before = self.set_aside_bytes.get();
        let verdict = async {
            let node = self.boot().await??;
            self.for_each_partition(&node, async |client| client.read_all().await.map(drop)).await
        };
        let verdict = verdict.await;
        if !is_confirmed && self.set_aside_bytes.get() > before { Ok(()) } else { verdict }
    }

    async fn read_what_is_served(&self, was_killed: bool) -> Verdict {
        let Ok(node) = self.boot().await? else { return Ok(()) };
        self.for_each_partition(&node, async |client| client.check_all().await).await?;
        if !was_killed {
            self.check_transactions(&node).await?;
        }
        node.shard_set.close().await.map_err(text)
    }

    async fn repair(&self) -> Verdict {
        let volume = &self.machine.volume;
        let now = self.machine.clock.now();
        let verification = Verification::run(volume, &()).await.map_err(text)?;
        self.note_losses(&verification.report);
        self.note_transaction_losses(&verification.report);
        verification.repair(volume, now, &()).await.map_err(text)
    }

    /// Tells the model what a repair has said that it loses.
    fn note_losses(&self, report: &VerifyReport) {
        for partition in self.partitions() {
            let mut log = partition.log.borrow_mut();
            let dir = names::partition_dir(partition.topic_name, partition.index);
            let losses = report.losses.iter().filter(|loss| loss.partition == dir);
            log.declared_lost.extend(losses.map(|loss| loss.offsets.clone()));
            if report.losses.iter().any(|loss| loss.partition.starts_with(OFFSETS_TOPIC)) {
                log.commits.clear();
            }
        }
    }

    async fn check_repaired(&self) -> Verdict {
        let node = self.boot().await??;
        self.check_transactions(&node).await?;
        let now = self.machine.clock.now();
        let batch = Batch::build(&[Record::new(0, None, None)], now, Codec::None, Producer::NONE);
        self.for_each_partition(&node, async |client| {
            client.check_commit().await?;
            client.read_all().await?;
            let promised: Offset = client.partition.log.borrow().promised;
            let offset = client.append(0, batch.to_bytes()).await.await.map_err(text)?;
            ensure(offset >= promised, "an offset was given out again")
        })
        .await
    }
}
