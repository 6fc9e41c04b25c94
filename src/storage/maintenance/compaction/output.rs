//! The segments that a pass writes, under names that end in `.cleaned` until they are swapped in.

use std::sync::Arc;

use super::filter::Sifted;
use crate::base::config::LogConfig;
use crate::base::{Offset, Timestamp};
use crate::disk::{AlignedBuf, DiskError, File, Mode, SyncPoint, Volume};
use crate::kafka::format::batch::{self, Header};
use crate::kafka::format::names;
use crate::storage::segment::{Active, IndexKind, MAX_ABORTED_BYTES, Segment};
use crate::storage::{Partition, StorageError};

/// Small, so that a commit never queues long behind one of compaction's writes.
const WRITE_BYTES: usize = 128 << 10;

pub struct Output<'a> {
    volume: Volume,
    partition: &'a Partition,
    config: Arc<LogConfig>,
    /// There is more than one segment only if the first had too many gaps.
    finished: Vec<Segment>,
    current: Active,
    /// The offset after the inputs so far.
    end: Offset,
    /// Made only when there is something to write.
    file: Option<File>,
    unwritten: AlignedBuf,
    written: u64,
}

impl<'a> Output<'a> {
    pub fn new(
        volume: &Volume,
        partition: &'a Partition,
        config: Arc<LogConfig>,
        first: &Segment,
    ) -> Self {
        Self {
            volume: volume.with(partition.need),
            partition,
            config,
            finished: Vec::new(),
            current: Active::new(first.base),
            end: first.base,
            file: None,
            unwritten: AlignedBuf::new(WRITE_BYTES),
            written: 0,
        }
    }

    /// Notes that the batches of `input` come next.
    pub fn take_in(&mut self, input: &Segment) {
        self.inherit(input);
        self.end = input.next;
    }

    fn inherit(&mut self, from: &Segment) {
        let segment = &mut self.current.segment;
        segment.note_append(from.first_append);
        segment.note_append(from.last_append);
        segment.open_from = segment.open_from.min(from.open_from);
    }

    pub fn tombstones_expire(&self) -> Option<Timestamp> {
        self.current.segment.tombstones_expire
    }

    /// Whether `input` fits in as well, even if it loses nothing.
    pub fn can_merge(&self, input: &Segment) -> bool {
        let (config, so_far) = (&self.config, &self.current.segment);
        let index_fits = |kind: IndexKind, most| {
            self.current.index_bytes(kind) + input.indexes[kind as usize].bytes as usize <= most
        };
        // Merging must not keep old records past their retention.
        let span = input.last_append.since(so_far.first_append);
        u64::from(so_far.size) + u64::from(input.size) <= config.segment_bytes as u64
            && input.next - so_far.base <= i32::MAX.into()
            && IndexKind::ALWAYS.into_iter().all(|it| index_fits(it, config.segment_index_bytes))
            && index_fits(IndexKind::Aborted, MAX_ABORTED_BYTES)
            && config.retention_ms.is_none_or(|retention| span <= retention)
    }

    pub async fn append(&mut self, sifted: &Sifted) -> Result<(), StorageError> {
        let mut aborted = sifted.aborted.iter().copied().peekable();
        let note_tombstones = |segment: &mut Segment| {
            segment.tombstones_expire =
                segment.tombstones_expire.into_iter().chain(sifted.tombstones_expire).min();
        };
        for (header, mut bytes) in batch::split(&sifted.batches) {
            if self.is_full_before(&header) {
                self.close_at(header.base_offset).await?;
            }
            note_tombstones(&mut self.current.segment);
            self.current.note_aborted(aborted.next_if(|it| it.marker == header.base_offset));
            self.current.append(&header, self.config.index_interval_bytes);
            loop {
                bytes = self.unwritten.extend(bytes);
                if bytes.is_empty() {
                    break;
                }
                self.write().await?;
            }
        }
        Ok(())
    }

    fn is_full_before(&self, header: &Header) -> bool {
        self.current.pending[IndexKind::Gaps as usize].len() >= Segment::MAX_GAPS_BYTES
            || (self.current.segment.size + header.size()).0 > i32::MAX as u32
    }

    async fn write(&mut self) -> Result<&File, DiskError> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let path = self.path(self.current.segment.base, names::LOG);
                self.volume.open(&path, Mode::DIRECT.or_create()).await?
            }
        };
        let mut full = std::mem::replace(&mut self.unwritten, AlignedBuf::new(WRITE_BYTES));
        let at = self.written;
        self.written += full.len() as u64;
        full.pad();
        let file = self.file.insert(file);
        file.write(at, vec![full.share()]).await?;
        Ok(file)
    }

    async fn close_at(&mut self, next: Offset) -> Result<(), DiskError> {
        self.current.skip_to(next);
        self.current.index_max_timestamp();
        let (entries, segment) = (self.current.store_all(), self.current.segment);
        let file = self.write().await?;
        file.set_len(segment.size.into()).await?;
        file.sync(SyncPoint::Cleaned).await?;
        for kind in segment.index_kinds() {
            let (path, entries) =
                (self.path(segment.base, kind.extension()), &entries[kind as usize]);
            self.volume
                .write(&path, entries.clone().into())
                .await?
                .sync(SyncPoint::CleanedIndex)
                .await?;
        }
        self.finished.push(segment);
        (self.current, self.file, self.written) = (Active::new(next), None, 0);
        self.inherit(&segment);
        Ok(())
    }

    /// Makes the files durable, names and all.
    pub async fn finish(&mut self) -> Result<Vec<Segment>, StorageError> {
        self.close_at(self.end).await?;
        self.volume.sync_dir(&self.partition.name, SyncPoint::CleanedNames).await?;
        Ok(self.finished.clone())
    }

    pub async fn abandon(mut self) -> Result<(), StorageError> {
        let started = self.file.take().map(|_| self.current.segment.base);
        for base in self.finished.iter().map(|segment| segment.base).chain(started) {
            for extension in Segment::ALL_EXTENSIONS {
                self.volume.remove(&self.path(base, extension)).await?;
            }
        }
        Ok(())
    }

    fn path(&self, base: Offset, extension: &str) -> String {
        self.partition.cleaned_path(base, extension)
    }
}
