//! Putting a log in one of Kafka's empty partitions, as Kafka's own clean stop would have left it.
//!
//! Every batch gets leader epoch 0, since Kafka's may be lower than ours, and a Java consumer that has
//! seen a higher one stalls. With the indexes there and no snapshot, Kafka starts with no producers, so
//! it cannot take a new one's batch for a retry by an old one that had the same id.

use std::collections::BTreeMap;
use std::ops::Range;

use super::kafka_log::{KafkaLog, KafkaSegment};
use super::pump::{PIECE_BYTES, damage, first_header, read_index};
use super::saved_logs;
use crate::disk::{Barrier, Mode, Volume};
use crate::format::batch::{HEADER_BYTES, Header};
use crate::format::epochs::Epochs;
use crate::format::walker::Walker;
use crate::format::{Offset, names, producer_snapshot};
use crate::storage::audit::Progress;
use crate::storage::checkpoint::Saved;
use crate::storage::log::{IndexKind, Segment};
use crate::storage::{PartitionId, Spec, StorageError};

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
        Ok(first_header(&kafkas.open(theirs).await?).await? == ours.map(restamped))
    }

    /// Gives its offsets. The caller has [checked](Self::check) it, and syncs the small files.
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
            for kind in [IndexKind::Offset, IndexKind::Time, IndexKind::Aborted] {
                let path = names::segment_path(dir, segment.base, kind.extension());
                let mut entries = Vec::from(read_index((self.volume, &path), segment, kind).await?);
                if segment.base == active.segment.base {
                    entries.extend(&active.pending[kind as usize]);
                }
                if !entries.is_empty() || IndexKind::ALWAYS.contains(&kind) {
                    target.write(&path, entries.into()).await?;
                }
            }
            match is_done(segment.base) {
                true => self.progress.advance(segment.size.into()),
                false => self.copy(segment, kafkas).await?,
            }
        }
        // After a kill, Kafka would rebuild the old producers from its last segment.
        for extension in [names::INDEX, names::TIME_INDEX, names::LOG] {
            target
                .write(
                    &names::segment_path(dir, active.segment.next, extension),
                    Default::default(),
                )
                .await?;
        }
        let epochs = Epochs::default().file(saved.start);
        target.write(&format!("{dir}/{}", names::LEADER_EPOCHS), epochs.into()).await?;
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
                batches.extend(restamped(*header).to_bytes());
                batches.extend_from_slice(&bytes[HEADER_BYTES..]);
            });
            fed.map_err(|flaw| damage(&from, &walker, flaw))?;
            to.write(position, vec![batches.into()]).await?;
            self.progress.advance(piece.len() as u64);
        }
        walker.finish().map_err(|flaw| damage(&from, &walker, flaw))?;
        to.sync(Barrier::Staged).await?;
        Ok(kafkas.volume.rename(&draft, &path).await?)
    }
}

fn restamped(header: Header) -> Header {
    Header { leader_epoch: 0, ..header }
}
