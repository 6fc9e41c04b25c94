//! Putting a log in one of Kafka's empty partitions, as Kafka's own clean stop would have left it.
//!
//! Two things in a batch would mislead Kafka, and are rewritten:
//!
//! - Its leader epoch becomes 0. Kafka's may be lower than ours, and a Java consumer that has seen a
//!   higher one stalls.
//! - A producer id that Kafka could give out is moved to a range that no broker uses. Only imported
//!   batches have such ids. A new replica learns its producers from the batches, and once it led, it
//!   would take a new producer's first write for a retry by the old one.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::adopt::MADE_UP_IDS_FROM;
use super::copy::{PIECE_BYTES, damage, first_header, read_index, write_synced};
use super::kafka_log::{KafkaLog, KafkaSegment};
use super::saved_logs;
use crate::base::{Offset, PartitionId};
use crate::disk::{Mode, SyncPoint, Volume};
use crate::kafka::format::batch::{Batch, HEADER_BYTES, Header};
use crate::kafka::format::epochs::Epochs;
use crate::kafka::format::transaction::Aborted;
use crate::kafka::format::walker::Walker;
use crate::kafka::format::{names, producer_snapshot};
use crate::storage::checkpoint::Saved;
use crate::storage::offline::repair::Progress;
use crate::storage::segment::{IndexKind, Segment};
use crate::storage::{Spec, StorageError};

/// Kafka counts its producer ids up from 0, and never gets this far. Ours begin here.
const KAFKAS_IDS_BELOW: i64 = 1 << 40;

pub struct Export<'a> {
    volume: &'a Volume,
    logs: BTreeMap<PartitionId, Saved>,
    progress: &'a dyn Progress,
}

impl<'a> Export<'a> {
    /// From a stopped daemon's directory.
    pub async fn of(volume: &'a Volume, progress: &'a dyn Progress) -> Result<Self, StorageError> {
        Ok(Self { volume, logs: saved_logs(volume).await?, progress })
    }

    pub fn size_bytes(&self, id: PartitionId) -> u64 {
        self.logs.get(&id).map_or(0, Saved::size_bytes)
    }

    /// Refuses a log that is not settled, and a partition of Kafka's that has records of its own.
    pub async fn check(&self, spec: &Spec, kafkas: &KafkaLog) -> Result<(), StorageError> {
        let Some(saved) = self.logs.get(&spec.id) else { return Ok(()) };
        let refusal =
            |what| Err(StorageError::Unexpected { path: self.volume.path(&spec.name()), what });
        if !saved.ending.is_known() || saved.swapping.is_some() || !saved.held.is_empty() {
            return refusal("has not been recovered since a crash; start sapwood, and stop it");
        } else if saved.progress.transactions.first_open().is_some() {
            return refusal(
                "has an open transaction; run sapwood until that has ended or timed out",
            );
        }
        for theirs in &kafkas.segments {
            if !self.is_spare((kafkas, theirs), saved).await? {
                let what =
                    "has records, or has had; export fills only topics that have just been made";
                return Err(StorageError::Unexpected {
                    path: kafkas.volume.path(&theirs.path),
                    what,
                });
            }
        }
        Ok(())
    }

    /// Whether it is a new topic's segment, or one that an earlier export has left.
    async fn is_spare(
        &self,
        (kafkas, theirs): (&KafkaLog, &KafkaSegment),
        saved: &Saved,
    ) -> Result<bool, StorageError> {
        let &KafkaSegment { base, len, .. } = theirs;
        let is_ours = saved.segments().any(|it| (it.base, it.size.into()) == (base, len));
        if len == 0 || !is_ours {
            return Ok(is_ours
                || (len == 0 && [Offset(0), saved.progress.active.segment.next].contains(&base)));
        }
        let path = names::segment_path(&kafkas.dir, base, names::LOG);
        let ours = first_header(&self.volume.open(&path, Mode::BUFFERED).await?).await?;
        let theirs = first_header(&kafkas.open(theirs).await?).await?;
        Ok(ours.zip(theirs).is_some_and(|(ours, theirs)| {
            let restamped = restamped(ours);
            // With a new producer id comes a new CRC, which the header alone does not give.
            let crc = if restamped.producer == ours.producer { ours.crc } else { theirs.crc };
            theirs == Header { crc, ..restamped }
        }))
    }

    /// Gives its offsets. The caller has [checked](Self::check) it.
    pub async fn put(&self, spec: &Spec, kafkas: &KafkaLog) -> Result<Range<Offset>, StorageError> {
        let Some(saved) = self.logs.get(&spec.id) else { return Ok(Offset(0)..Offset(0)) };
        let KafkaLog { volume: target, dir, .. } = kafkas;
        let is_done = |base| kafkas.segments.iter().any(|it| it.base == base && it.len > 0);
        for entry in target.list(dir).await? {
            let is_snapshot =
                names::segment_base(&entry.name, producer_snapshot::EXTENSION).is_some();
            if is_snapshot
                || Segment::parse_name(&entry.name).is_some_and(|(base, _)| !is_done(base))
            {
                target.remove(&format!("{dir}/{}", entry.name)).await?;
            }
        }
        let mut active = saved.progress.active.clone();
        active.index_max_timestamp();
        for segment in saved.segments() {
            let mut indexes = Vec::new();
            for kind in [IndexKind::Offset, IndexKind::Time, IndexKind::Aborted] {
                let path = names::segment_path(dir, segment.base, kind.extension());
                let mut entries = Vec::from(read_index((self.volume, &path), segment, kind).await?);
                if segment.base == active.segment.base {
                    entries.extend(&active.pending[kind as usize]);
                }
                if kind == IndexKind::Aborted {
                    entries = restamped_aborts(&entries);
                }
                if !entries.is_empty() || IndexKind::ALWAYS.contains(&kind) {
                    indexes.push((path, entries.into()));
                }
            }
            write_synced(target, indexes).await?;
            match is_done(segment.base) {
                true => self.progress.advance(segment.size.into()),
                false => self.copy(segment, kafkas).await?,
            }
        }
        // After a kill, Kafka would rebuild the old producers from its last segment.
        let empty = [names::INDEX, names::TIME_INDEX, names::LOG].map(|extension| {
            (names::segment_path(dir, active.segment.next, extension), Bytes::new())
        });
        let epochs =
            (format!("{dir}/{}", names::LEADER_EPOCHS), Epochs::default().file(saved.start).into());
        write_synced(target, empty.into_iter().chain([epochs])).await?;
        target.sync_dir(dir, SyncPoint::Staged).await?;
        Ok(saved.start..active.segment.next)
    }

    async fn copy(&self, segment: &Segment, kafkas: &KafkaLog) -> Result<(), StorageError> {
        let path = names::segment_path(&kafkas.dir, segment.base, names::LOG);
        // Kafka removes such a file when it starts.
        let (draft, size) = (names::cleaned(&path), u64::from(segment.size));
        let from = self.volume.open(&path, Mode::DIRECT).await?;
        let to = kafkas.volume.write(&draft, Default::default()).await?;
        let mut walker = Walker::new(0, segment.base..segment.next);
        for at in (0..size).step_by(PIECE_BYTES as usize) {
            let piece = from.read(at..size.min(at + PIECE_BYTES)).await?;
            let (position, mut batches) = (walker.position, Vec::with_capacity(piece.len()));
            let fed = walker.feed(&piece, |header, bytes| {
                let records = &bytes[HEADER_BYTES..];
                let mut exported = restamped(*header);
                if exported.producer != header.producer {
                    let mut batch =
                        Batch { header: exported, records: Bytes::copy_from_slice(records) };
                    batch.renew_crc();
                    exported = batch.header;
                }
                batches.extend(exported.to_bytes());
                batches.extend_from_slice(records);
            });
            fed.map_err(|flaw| damage(&from, &walker, flaw))?;
            to.write(position, vec![batches.into()]).await?;
            self.progress.advance(piece.len() as u64);
        }
        walker.finish().map_err(|flaw| damage(&from, &walker, flaw))?;
        to.sync(SyncPoint::Staged).await?;
        Ok(kafkas.volume.rename(&draft, &path).await?)
    }
}

/// The header as Kafka is to have it, but for its CRC.
fn restamped(mut header: Header) -> Header {
    header.leader_epoch = 0;
    header.producer.id = retired(header.producer.id);
    header
}

/// The same, for a segment's `.txnindex`.
fn restamped_aborts(index: &[u8]) -> Vec<u8> {
    let mut restamped = Vec::with_capacity(index.len());
    for aborted in Aborted::all_from(index, Offset(0)) {
        Aborted { producer_id: retired(aborted.producer_id), ..aborted }.put(&mut restamped);
    }
    restamped
}

fn retired(producer_id: i64) -> i64 {
    if (0..KAFKAS_IDS_BELOW).contains(&producer_id) {
        producer_id + MADE_UP_IDS_FROM
    } else {
        producer_id
    }
}
