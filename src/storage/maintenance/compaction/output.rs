//! The segments that a pass writes, under names that end in `.cleaned` until they are swapped in.

use std::sync::Arc;

use super::filter::Filtered;
use super::target::IO_BYTES;
use crate::base::Offset;
use crate::base::config::LogConfig;
use crate::base::memory::{Budget, Charge};
use crate::disk::{AlignedBuf, DiskError, File, Mode, SyncPoint, Volume};
use crate::kafka::format::batch::{self, Header};
use crate::kafka::format::names;
use crate::storage::partition::Partition;
use crate::storage::segment::{ActiveSegment, IndexKind, Segment};
use crate::storage::{StorageError, StoreEnv};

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
    /// Whether the current segment has had a file made.
    has_files: bool,
    unwritten: AlignedBuf,
    written: u64,
    /// The current segment's index entries are in memory until it closes.
    budget: Arc<Budget>,
    index_charge: Option<Charge>,
}

impl<'a> Output<'a> {
    pub fn new(
        env: &StoreEnv,
        partition: &'a Partition,
        config: Arc<LogConfig>,
        first: &Segment,
    ) -> Self {
        Self {
            volume: env.volume.with_priority(partition.space_priority),
            partition,
            config,
            finished: Vec::new(),
            current: ActiveSegment::new(first.base),
            end: first.base,
            file: None,
            unwritten: AlignedBuf::new(IO_BYTES),
            has_files: false,
            written: 0,
            budget: env.memory.compaction.clone(),
            index_charge: None,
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

    /// The current segment, with the sizes that its indexes have reached.
    pub fn so_far(&self) -> Segment {
        let mut segment = self.current.segment;
        for kind in IndexKind::ALL {
            segment.indexes[kind].bytes = self.current.index_bytes(kind) as u64;
        }
        segment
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
        self.index_charge.replace(self.budget.charge(self.current.pending_bytes()));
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
        self.has_files = true;
        let mut full = std::mem::replace(&mut self.unwritten, AlignedBuf::new(IO_BYTES));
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
        self.file = None;
        for kind in segment.index_kinds() {
            let path = self.path(segment.base, kind.extension());
            let file = self.volume.write(&path, std::mem::take(&mut entries[kind]).into()).await?;
            file.sync(SyncPoint::CleanedIndex).await?;
        }
        self.finished.push(segment);
        self.current = ActiveSegment::new(next);
        self.has_files = false;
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
        self.file = None;
        let started = self.has_files.then_some(self.current.segment.base);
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
