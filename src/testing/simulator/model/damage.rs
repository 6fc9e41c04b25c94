//! Harms one stored file. Nothing wrong is served, `verify` names the file, and `repair` loses only
//! what it says and reuses no offset.

use std::path::Path;

use tokio::time::timeout;

use super::faults::Weather;
use super::{Verdict, World, ensure, one_in, pause, pick, text};
use crate::base::Offset;
use crate::base::clock::Clock;
use crate::catalog::OFFSETS_TOPIC;
use crate::disk::SyncPoint;
use crate::kafka::format::batch::{Batch, Producer};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::names;
use crate::kafka::format::record::Record;
use crate::storage::offline::repair::Damage;
use crate::tools::repair::{Examination, Report};

const MOST_RECORDS_IN_A_BATCH: i64 = 4;
/// With the timeout of the transactions that are left open, and less than it takes to cut the padding.
const CONFIRMED_WITHIN: std::time::Duration = std::time::Duration::from_millis(1100);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    Flip,
    Garble,
    Cut,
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
        let Some((path, harm)) = self.harm_a_file(is_killed, is_confirmed).await? else {
            return Ok(());
        };
        let verdict = self.get_over((&path, harm), is_killed, is_confirmed).await;
        verdict.map_err(|why| {
            format!("after {harm:?} of {path}, killed {is_killed}, confirmed {is_confirmed}: {why}")
        })
    }

    /// With `is_confirmed`, the broker then has time to confirm its last acknowledgements.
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

    /// After a kill, harm to the last writes can be told from a tear only if they were confirmed.
    async fn harm_a_file(
        &self,
        is_killed: bool,
        is_confirmed: bool,
    ) -> Verdict<Option<(String, Harm)>> {
        let volume = &self.machine.volume;
        let dirs = volume.list("").await.map_err(text)?;
        let dir = match fastrand::u8(..if is_killed { 4 } else { 8 }) {
            0 => ".sapwood".into(),
            1 => ".sapwood/checkpoints".into(),
            2 if is_killed => ".sapwood/journal".into(),
            _ => dirs[fastrand::usize(1..dirs.len())].name.clone(),
        };
        let mut files = volume.list(&dir).await.map_err(text)?;
        let extension = pick(&[
            names::LOG,
            names::LOG,
            names::LOG,
            names::INDEX,
            names::GAPS,
            names::TXN_INDEX,
        ]);
        files.retain(|it| match &*dir {
            ".sapwood" => ["catalog", "run"].contains(&&*it.name),
            _ => it.len > Some(0) && (dir.starts_with('.') || it.name.ends_with(extension)),
        });
        if is_confirmed && !dir.starts_with('.') {
            // The active segment, where the last writes are.
            files = Vec::from_iter(
                volume
                    .list(&dir)
                    .await
                    .map_err(text)?
                    .into_iter()
                    .rfind(|it| it.name.ends_with(names::LOG)),
            );
            files.retain(|it| it.len > Some(0));
        }
        let Some(file) = fastrand::choice(files) else { return Ok(None) };
        let (path, len) = (format!("{dir}/{}", file.name), file.len.unwrap_or(0));
        let (harm, at) = match dir.ends_with("journal") {
            true => (
                pick(&[Harm::Flip, Harm::Flip, Harm::Cut, Harm::Removal]),
                fastrand::u64(..pick(&[8, 40])) * 4096 + fastrand::u64(..pick(&[200, 1000])),
            ),
            false if is_killed && !is_confirmed && !dir.starts_with('.') => (Harm::Removal, 0),
            false => (
                pick(&[Harm::Flip, Harm::Flip, Harm::Garble, Harm::Cut, Harm::Removal]),
                fastrand::u64(..len),
            ),
        };
        let mut bytes = volume.read(&path).await.map_err(text)?.to_vec();
        let at = at as usize;
        match harm {
            Harm::Flip => bytes[at] ^= 1 << fastrand::u8(..8),
            Harm::Garble => bytes
                .iter_mut()
                .skip(at / 512 * 512)
                .take(512)
                .for_each(|it| *it ^= fastrand::u8(1..)),
            Harm::Cut => bytes.truncate(at),
            Harm::Removal => volume.remove(&path).await.map_err(text)?,
        }
        if harm != Harm::Removal {
            let file = volume.write(&path, bytes.into()).await.map_err(text)?;
            file.sync(SyncPoint::Probe).await.map_err(text)?;
        }
        volume.sync_dir(&dir, SyncPoint::Probe).await.map_err(text)?;
        Ok(Some((path, harm)))
    }

    async fn get_over(
        &self,
        (path, harm): (&str, Harm),
        is_killed: bool,
        is_confirmed: bool,
    ) -> Verdict {
        let (volume, is_log) = (&self.machine.volume, path.ends_with(names::LOG));
        let report = Examination::of(volume, &()).await.map_err(text)?.report;
        let damage =
            report.damage.iter().filter(|it| it.path.ends_with(path) || !is_torn_header(it));
        let named: Vec<&Path> = damage.map(|it| &*it.path).collect();
        // What a kill has left may be of no more use, or not yet acknowledged.
        if is_killed && named.is_empty() {
            return self.machine.until_killed(self.check_whole_or_set_aside(is_confirmed)).await;
        }
        ensure(named.contains(&&*volume.path(path)), format_args!("verify named {named:?}"))?;
        let lost: i64 = report.losses.iter().map(|it| it.offsets.end - it.offsets.start).sum();
        let is_plain = path.starts_with(self.topics[0].name);
        ensure(
            harm != Harm::Flip || !is_plain || lost <= MOST_RECORDS_IN_A_BATCH,
            "a flip cost more than a batch",
        )?;
        ensure(
            is_log || is_killed || lost == 0,
            format_args!("it would lose {:?}", report.losses),
        )?;

        if one_in(2) {
            self.weather.set(Weather::Damaged);
            self.machine.until_killed(self.read_what_is_served(is_killed)).await?;
            self.clear_weather();
            // It may have been in the middle of mending an index.
            self.machine.disk.cut_power();
        }
        if path.contains("checkpoints") || path.ends_with("run") {
            let partitions = self.topics.iter().flat_map(|it| it.partitions.borrow().clone());
            partitions.for_each(|it| it.log.borrow_mut().forget_start());
        }
        if one_in(2) {
            let cut_short = std::time::Duration::from_millis(fastrand::u64(..1500));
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
            self.for_each_partition(&node, async |it| it.read_all().await.map(drop)).await
        };
        let verdict = verdict.await;
        if !is_confirmed && self.set_aside_bytes.get() > before { Ok(()) } else { verdict }
    }

    async fn read_what_is_served(&self, was_killed: bool) -> Verdict {
        let Ok(node) = self.boot().await? else { return Ok(()) };
        self.for_each_partition(&node, async |it| {
            it.check_commit().await.and(it.read_all().await.map(drop))
        })
        .await?;
        if !was_killed {
            self.check_transactions(&node).await?;
        }
        node.fleet.close().await.map_err(text)
    }

    async fn repair(&self) -> Verdict {
        let (volume, now) = (&self.machine.volume, self.machine.clock.now());
        let examination = Examination::of(volume, &()).await.map_err(text)?;
        self.forfeit(&examination.report);
        self.forfeit_transactions(&examination.report);
        examination.repair(volume, now, &()).await.map_err(text)
    }

    fn forfeit(&self, report: &Report) {
        for partition in self.topics.iter().flat_map(|it| it.partitions.borrow().clone()) {
            let (mut log, dir) = (
                partition.log.borrow_mut(),
                names::partition_dir(partition.topic.0, partition.index),
            );
            log.forfeited.extend(
                report.losses.iter().filter(|it| it.partition == dir).map(|it| it.offsets.clone()),
            );
            if report.losses.iter().any(|it| it.partition.starts_with(OFFSETS_TOPIC)) {
                log.commits.clear();
            }
        }
    }

    async fn check_repaired(&self) -> Verdict {
        let node = self.boot().await??;
        self.check_transactions(&node).await?;
        let batch = Batch::build(
            &[Record::new(0, None, None)],
            self.machine.clock.now(),
            Codec::None,
            Producer::NONE,
        );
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
