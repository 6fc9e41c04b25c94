//! Exporting a log to one of Kafka's empty partitions, as Kafka's own clean stop would have left
//! it.
//!
//! Two things in a batch would mislead Kafka, and are rewritten:
//!
//! - Its leader epoch becomes 0. Kafka's may be lower than ours, and a Java consumer that has seen
//!   a higher one stalls.
//! - A producer id that Kafka could give out is moved to a range that no broker uses. Only imported
//!   batches have such ids. A new replica learns its producers from the batches, and once it led,
//!   it would take a new producer's first write for a retry by the old one.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::copy::{CHUNK_BYTES, damage, first_header, read_index, saved_logs, write_synced};
use super::import::FIRST_UNISSUED_PRODUCER_ID;
use super::kafka_log::{KafkaLog, KafkaSegment};
use crate::base::{Offset, PartitionId};
use crate::disk::{Mode, SyncPoint, Volume};
use crate::kafka::format::batch::{Batch, HEADER_BYTES, Header};
use crate::kafka::format::epochs::LeaderEpochs;
use crate::kafka::format::transaction::AbortedTxn;
use crate::kafka::format::walker::BatchWalker;
use crate::kafka::format::{names, producer_snapshot};
use crate::storage::checkpoint::SavedPartition;
use crate::storage::layout::FIRST_PRODUCER_ID;
use crate::storage::offline::repair::Progress;
use crate::storage::segment::{IndexKind, Segment};
use crate::storage::{PartitionSpec, Refusal, StorageError};

/// Exports the logs of a stopped daemon's directory. An export that was cut short can be run again,
/// and keeps the segments that it had finished.
pub struct Exporter<'a> {
    volume: &'a Volume,
    logs: BTreeMap<PartitionId, SavedPartition>,
    progress: &'a dyn Progress,
}

impl<'a> Exporter<'a> {
    pub async fn of(volume: &'a Volume, progress: &'a dyn Progress) -> Result<Self, StorageError> {
        Ok(Self { volume, logs: saved_logs(volume).await?, progress })
    }

    pub fn size_bytes(&self, id: PartitionId) -> u64 {
        self.logs.get(&id).map_or(0, |saved| saved.log.size_bytes())
    }

    /// Refuses a log that needs recovery or has an open transaction, and a `target` that has
    /// records of its own.
    pub async fn check(&self, spec: &PartitionSpec, target: &KafkaLog) -> Result<(), StorageError> {
        let Some(saved) = self.logs.get(&spec.id) else { return Ok(()) };
        if !saved.ending.is_known() || saved.swapping.is_some() || !saved.held.is_empty() {
            return Err(Refusal::NotRecovered.at(self.volume.path(&spec.name())));
        } else if saved.log.head.transactions.first_open().is_some() {
            return Err(Refusal::OpenTransaction.at(self.volume.path(&spec.name())));
        }
        for segment in &target.segments {
            if !self.is_expected(target, segment, saved).await? {
                return Err(Refusal::ExportTargetUsed.at(target.volume.path(&segment.path)));
            }
        }
        Ok(())
    }

    /// Whether a segment in `target` is a new topic's empty one, or one that an earlier export
    /// left.
    async fn is_expected(
        &self,
        target: &KafkaLog,
        found @ &KafkaSegment { base, len, .. }: &KafkaSegment,
        saved: &SavedPartition,
    ) -> Result<bool, StorageError> {
        let is_ours =
            saved.log.segments().any(|ours| ours.base == base && u64::from(ours.size) == len);
        if len == 0 {
            return Ok(is_ours || [Offset(0), saved.log.active().next].contains(&base));
        } else if !is_ours {
            return Ok(false);
        }
        let path = names::segment_path(&target.dir, base, names::LOG);
        let ours = first_header(&self.volume.open(&path, Mode::BUFFERED).await?).await?;
        let theirs = first_header(&target.open(found).await?).await?;
        Ok(ours.zip(theirs).is_some_and(|(ours, theirs)| {
            let exported = exported_header(ours);
            // With a new producer id comes a new CRC, which the header alone does not give.
            let crc = if exported.producer == ours.producer { ours.crc } else { theirs.crc };
            theirs == Header { crc, ..exported }
        }))
    }

    /// Fills `target`, which the caller has [checked](Self::check). Returns the log's offsets.
    pub async fn export(
        &self,
        spec: &PartitionSpec,
        target: &KafkaLog,
    ) -> Result<Range<Offset>, StorageError> {
        let Some(saved) = self.logs.get(&spec.id) else { return Ok(Offset(0)..Offset(0)) };
        let KafkaLog { volume: kafka, dir, segments, .. } = target;
        let is_done = |base| segments.iter().any(|found| found.base == base && found.len > 0);
        for name in kafka.list(dir).await?.into_iter().map(|entry| entry.name) {
            let is_snapshot = names::segment_base(&name, producer_snapshot::EXTENSION).is_some();
            if is_snapshot || Segment::parse_name(&name).is_some_and(|(base, _)| !is_done(base)) {
                kafka.remove(&format!("{dir}/{name}")).await?;
            }
        }
        let mut active = saved.log.head.active.clone();
        active.index_max_timestamp();
        for segment in saved.log.segments() {
            let mut indexes = Vec::new();
            for kind in [IndexKind::Offset, IndexKind::Time, IndexKind::Aborted] {
                let path = names::segment_path(dir, segment.base, kind.extension());
                let digest = segment.indexes[kind];
                let mut entries = Vec::from(read_index(self.volume, &path, digest).await?);
                if segment.base == active.segment.base {
                    entries.extend(&active.pending[kind]);
                }
                if kind == IndexKind::Aborted {
                    entries = exported_txn_index(&entries);
                }
                if !entries.is_empty() || IndexKind::ALWAYS.contains(&kind) {
                    indexes.push((path, entries.into()));
                }
            }
            write_synced(kafka, indexes).await?;
            if is_done(segment.base) {
                self.progress.advance(segment.size.into());
            } else {
                self.export_batches(segment, target).await?;
            }
        }
        // The log ends in an empty segment, since after a kill Kafka would rebuild the old
        // producers from its last one.
        let end = active.segment.next;
        let empty = [names::INDEX, names::TIME_INDEX, names::LOG]
            .map(|extension| (names::segment_path(dir, end, extension), Bytes::new()));
        let epochs = (
            format!("{dir}/{}", names::LEADER_EPOCHS),
            LeaderEpochs::default().file(saved.log.start).into(),
        );
        write_synced(kafka, empty.into_iter().chain([epochs])).await?;
        kafka.sync_dir(dir, SyncPoint::Staged).await?;
        Ok(saved.log.start..end)
    }

    async fn export_batches(
        &self,
        segment: &Segment,
        target: &KafkaLog,
    ) -> Result<(), StorageError> {
        let path = names::segment_path(&target.dir, segment.base, names::LOG);
        let source = self.volume.open(&path, Mode::DIRECT).await?;
        // The draft has a name that Kafka removes when it starts.
        let draft = target.volume.write(&names::cleaned(&path), Bytes::new()).await?;
        let size = u64::from(segment.size);
        let mut walker = BatchWalker::new(0, segment.base..segment.next);
        for at in (0..size).step_by(CHUNK_BYTES as usize) {
            let chunk = source.read(at..size.min(at + CHUNK_BYTES)).await?;
            let position = walker.position;
            let mut batches = Vec::with_capacity(chunk.len());
            let fed = walker.feed(&chunk, |header, bytes| {
                let records = &bytes[HEADER_BYTES..];
                let mut exported = exported_header(*header);
                if exported.producer != header.producer {
                    let mut batch = Batch { header: exported, records: records.to_vec().into() };
                    batch.renew_crc();
                    exported = batch.header;
                }
                batches.extend(exported.to_bytes());
                batches.extend_from_slice(records);
            });
            fed.map_err(|flaw| damage(&source, &walker, flaw))?;
            draft.write(position, vec![batches.into()]).await?;
            self.progress.advance(chunk.len() as u64);
        }
        walker.finish().map_err(|flaw| damage(&source, &walker, flaw))?;
        draft.sync(SyncPoint::Staged).await?;
        Ok(target.volume.rename(&names::cleaned(&path), &path).await?)
    }
}

/// The header as Kafka is to have it, but for its CRC.
fn exported_header(mut header: Header) -> Header {
    header.leader_epoch = 0;
    header.producer.id = exported_id(header.producer.id);
    header
}

/// A segment's `.txnindex`, with the producer ids that its exported batches have.
fn exported_txn_index(index: &[u8]) -> Vec<u8> {
    let mut exported = Vec::with_capacity(index.len());
    for aborted in AbortedTxn::all_from(index, Offset(0)) {
        AbortedTxn { producer_id: exported_id(aborted.producer_id), ..aborted }.put(&mut exported);
    }
    exported
}

fn exported_id(producer_id: i64) -> i64 {
    let is_from_kafka = (0..FIRST_PRODUCER_ID).contains(&producer_id);
    if is_from_kafka { producer_id + FIRST_UNISSUED_PRODUCER_ID } else { producer_id }
}
