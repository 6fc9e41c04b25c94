//! The segments that a pass writes, under names that end in `.cleaned` until they are swapped in.

use std::sync::Arc;

use super::filter::Filtered;
use crate::base::config::LogConfig;
use crate::base::{Offset, Timestamp};
use crate::disk::{AlignedBuf, DiskError, File, Mode, SyncPoint, Volume};
use crate::kafka::format::batch::{self, Header};
use crate::kafka::format::names;
use crate::storage::StorageError;
use crate::storage::partition::Partition;
use crate::storage::segment::{ActiveSegment, IndexKind, MAX_ABORTED_BYTES, Segment};

/// Small, so that a commit never queues long behind one of compaction's writes.
const WRITE_BYTES: usize = 128 << 10;

pub struct Output<'a> {
    volume: Volume,
    partition: &'a Partition,
    config: Arc<LogConfig>,
    /// An output has more than one segment only if the first had too many gaps to list.
    finished: Vec<Segment>,
    current: ActiveSegment,
    /// The offset after the inputs so far.
    end: Offset,
    /// The current `.log` file, which is made only when there is something to write.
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
            volume: volume.with_priority(partition.space_priority),
            partition,
            config,
            finished: Vec::new(),
            current: ActiveSegment::new(first.base),
            end: first.base,
            file: None,
            unwritten: AlignedBuf::new(WRITE_BYTES),
            written: 0,
        }
    }

    /// Notes that the batches of `input` come next.
    pub fn begin_input(&mut self, input: &Segment) {
        self.inherit(input);
        self.end = input.next;
    }

    /// The output takes the dates of its inputs, so that compaction does not delay retention.
    fn inherit(&mut self, from: &Segment) {
        let segment = &mut self.current.segment;
        segment.note_append(from.first_append);
        segment.note_append(from.last_append);
        segment.open_from = segment.open_from.min(from.open_from);
    }

    pub fn tombstones_expire(&self) -> Option<Timestamp> {
        self.current.segment.tombstones_expire
    }

    /// Whether `input` would fit in the current segment too, even if it loses no records.
    pub fn can_merge(&self, input: &Segment) -> bool {
        let config = &self.config;
        let so_far = &self.current.segment;
        let index_fits = |kind: IndexKind, most| {
            self.current.index_bytes(kind) + input.indexes[kind].bytes as usize <= most
        };
        // Merging must not keep old records past their retention.
        let span = input.last_append.since(so_far.first_append);
        u64::from(so_far.size) + u64::from(input.size) <= config.segment_bytes as u64
            && input.next - so_far.base <= i32::MAX.into()
            && IndexKind::ALWAYS
                .into_iter()
                .all(|kind| index_fits(kind, config.segment_index_bytes))
            && index_fits(IndexKind::Aborted, MAX_ABORTED_BYTES)
            && config.retention_ms.is_none_or(|retention| span <= retention)
    }

    pub async fn append(&mut self, filtered: &Filtered) -> Result<(), StorageError> {
        let mut aborted = filtered.aborted.iter().copied().peekable();
        let note_tombstones = |segment: &mut Segment| {
            segment.tombstones_expire =
                segment.tombstones_expire.into_iter().chain(filtered.tombstones_expire).min();
        };
        for (header, mut bytes) in batch::split(&filtered.batches) {
            if self.is_full_before(&header) {
                self.close_at(header.base_offset).await?;
            }
            note_tombstones(&mut self.current.segment);
            self.current
                .note_aborted(aborted.next_if(|entry| entry.marker_offset == header.base_offset));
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
        self.current.pending[IndexKind::Gaps].len() >= Segment::MAX_GAPS_BYTES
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
        let mut entries = self.current.take_entries();
        let segment = self.current.segment;
        let file = self.write().await?;
        file.set_len(segment.size.into()).await?;
        file.sync(SyncPoint::Cleaned).await?;
        for kind in segment.index_kinds() {
            let path = self.path(segment.base, kind.extension());
            let file = self.volume.write(&path, std::mem::take(&mut entries[kind]).into()).await?;
            file.sync(SyncPoint::CleanedIndex).await?;
        }
        self.finished.push(segment);
        self.current = ActiveSegment::new(next);
        self.file = None;
        self.written = 0;
        self.inherit(&segment);
        Ok(())
    }

    /// Makes the files and their names durable, and gives the segments.
    pub async fn finish(&mut self) -> Result<Vec<Segment>, StorageError> {
        self.close_at(self.end).await?;
        self.volume.sync_dir(&self.partition.name, SyncPoint::CleanedNames).await?;
        Ok(self.finished.clone())
    }

    /// Removes the files that have been written.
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
