//! The bytes past a segment's recorded end. Intact batches there stay. A bad one is either damaged
//! or torn, and the two must be told apart.
//!
//! It is *damaged* if a trailer, a roll or the journal shows that it was durable. If it cannot be
//! corrected, its bytes are copied aside and a *placeholder*, a header with an inverted checksum,
//! stands for its offsets. Later batches are served if they can be found. For example, batch 1 of
//! 20 is bad, and the trailer says that 19 were durable: reads of batch 1 fail until a repair, and
//! the others work. If an open transaction may have lost its marker, the partition goes offline
//! instead.
//!
//! With no such evidence it may be *torn*: a write that the crash cut short, and that was never
//! acknowledged. Nothing after it may survive it, so the rest of the file is copied aside and cut.

use std::ops::Range;

use bytes::Bytes;

use crate::base::{Offset, Position};
use crate::disk::{AlignedBuf, BLOCK, DiskError, SyncPoint};
use crate::kafka::format::batch::{self, Batch, FRAMING_BYTES, HEADER_BYTES, Header, MAX_BYTES};
use crate::kafka::format::names;
use crate::storage::aside::AsideWriter;
use crate::storage::partition::{Files, Partition, Writer};
use crate::storage::segment::salvage::{MAX_SEGMENT_OFFSETS, Salvage, Salvaged, SegmentFacts};
use crate::storage::segment::scanner::{ExpectedOffset, Extent, Gaps, Scanner};
use crate::storage::segment::window::{FileWindow, parts};
use crate::storage::{StorageError, StoreEnv};

const READ_BYTES: usize = 256 << 10;

/// The end of one partition's active segment.
pub struct SegmentEnd<'a> {
    pub env: &'a StoreEnv,
    pub files: &'a Files,
    pub partition: &'a Partition,
}

/// What stands in the place of an acknowledged batch that cannot be read.
enum Diagnosis {
    /// The damage can be undone, which gives this batch.
    Correctable(Batch),
    /// These bytes are lost, and the log goes on after them with this offset.
    Bytes(Range<u64>, Offset),
    /// No later batch in the file can be trusted.
    Rest,
}

impl SegmentEnd<'_> {
    /// Adds to the log the intact batches that follow its end in the file.
    pub async fn adopt_batches(&self, file_len: u64) -> Result<(), StorageError> {
        let Self { env, files, partition } = self;
        let segment = *partition.log().active();
        let file = files.log(partition, segment.base).await?;
        let end = Position::START + file_len.min(i32::MAX as u64) as usize;
        let extent = Extent { end, largest_batch: MAX_BYTES, offset_limit: None };
        let expected = ExpectedOffset::Base(segment.next);
        let mut scanner =
            Scanner::new(segment.size, expected, Gaps::None, partition.epochs.clone());
        loop {
            match scanner.next(&file, extent, READ_BYTES, &env.memory.reads).await {
                Ok(Some(header)) => self.adopt(&header, &scanner.records_of(&header)),
                Ok(None) | Err(StorageError::Damaged { .. }) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    /// Opens the segment's file for reads at any position. It sees the file as it is now.
    pub async fn window(&self) -> Result<FileWindow, DiskError> {
        FileWindow::open(&self.env.volume, &self.path()).await.map(FileWindow::strict)
    }

    /// Extends the log as far as its file and the `journaled` batches go, and at least to
    /// `acknowledged`, with placeholders for what is lost. Then it cuts the rest of the file. Gives
    /// the first damage that has cost records.
    pub async fn extend_and_cut(
        &self,
        journaled: &[(Header, &[u8])],
        acknowledged: Offset,
        mut aside: AsideWriter,
    ) -> Result<Option<StorageError>, StorageError> {
        let mut damage = None;
        let mut last_end = None;
        loop {
            let file_len = self.window().await?.len().unwrap_or(0);
            self.adopt_batches(file_len).await?;
            let (at, next) = self.end();
            if last_end.replace(next) == Some(next) {
                return Err(self.inconsistent("does not read back as it was written"));
            }
            let from_journal = contiguous(journaled, next);
            if !from_journal.is_empty() {
                self.overwrite(at, &from_journal).await?;
                continue;
            } else if self.adopt_placeholder().await? {
                damage.get_or_insert(self.damaged(at));
                continue;
            } else if next >= acknowledged {
                self.set_aside(at..file_len, &mut aside).await?;
                return self.cut().await.map(|()| damage);
            }
            let (junk, resumes_at) = match self.diagnose(acknowledged).await? {
                Diagnosis::Correctable(batch) => {
                    self.overwrite(at, &batch.to_bytes()).await?;
                    tracing::warn!("mended the batch at offset {next} of {}", self.partition.name);
                    continue;
                }
                Diagnosis::Bytes(junk, resumes_at) => (Some(junk), resumes_at),
                Diagnosis::Rest => {
                    let later = journaled.iter().map(|(header, _)| header.base_offset);
                    (None, later.filter(|base| *base > next).fold(acknowledged, Offset::min))
                }
            };
            self.set_aside(junk.clone().unwrap_or(at..file_len), &mut aside).await?;
            self.write_placeholder(junk, next..resumes_at).await?;
            damage.get_or_insert(self.damaged(at));
        }
    }

    /// Looks at the bytes at the log's end, which should be an acknowledged batch and are not.
    async fn diagnose(&self, acknowledged: Offset) -> Result<Diagnosis, StorageError> {
        let window = self.window().await?;
        let len = window.len().unwrap_or(0);
        let (at, next) = self.end();
        let base = self.partition.log().active().base;
        let limit = base + MAX_SEGMENT_OFFSETS;
        let epochs = self.partition.epochs.clone();
        if acknowledged > limit {
            return Err(self.inconsistent("is said to have more offsets than a segment can"));
        }
        let evidence =
            SegmentFacts { base, recorded_end: None, limit, epochs, gaps: Gaps::None, index: None };
        let mut salvage = Salvage::new(window, &evidence, len).starting_at(at, next);
        let (diagnosis, may_hold_marker) = match salvage.next().await? {
            Some(Salvaged::Batch { batch, .. }) => (Diagnosis::Correctable(batch), false),
            Some(Salvaged::Damaged(junk))
                if (next.next()..=acknowledged).contains(&salvage.next_offset())
                    && (HEADER_BYTES as u64..=MAX_BYTES as u64).contains(&(junk.end - at)) =>
            {
                let may_hold_marker = salvage.may_hold_marker(&junk).await?;
                (Diagnosis::Bytes(junk, salvage.next_offset()), may_hold_marker)
            }
            _ => (Diagnosis::Rest, true),
        };
        // If its marker is lost, an open transaction would share the outcome of its producer's next
        // one. Only a repair may decide that, and it aborts the transaction.
        if may_hold_marker && self.partition.log().head.transactions.first_open().is_some() {
            return Err(self.inconsistent(
                "has lost acknowledged batches, and perhaps the end of a transaction",
            ));
        }
        Ok(diagnosis)
    }

    /// Puts a header on the `junk` bytes that stands for the lost `offsets`, and takes readers past
    /// them. With no junk to cover, the header is the whole batch, and the file is cut after it.
    async fn write_placeholder(
        &self,
        junk: Option<Range<u64>>,
        offsets: Range<Offset>,
    ) -> Result<(), StorageError> {
        let mut batch = Batch::empty(offsets.clone());
        if let Some(junk) = &junk {
            batch.records =
                self.window().await?.read(junk.start + HEADER_BYTES as u64..junk.end).await?;
        }
        batch.header.length = (batch.size() - FRAMING_BYTES) as i32;
        batch.header.leader_epoch = self.partition.epochs.at(offsets.start);
        batch.renew_crc();
        // The checksum is inverted. No reader takes the batch for a good one, and a recovery that
        // is repeated recognises it.
        let header = Header { crc: !batch.header.crc, ..batch.header };
        self.overwrite(self.end().0, &header.to_bytes()).await?;
        self.adopt(&header, &[]);
        tracing::error!(
            "{}: the acknowledged records at offsets {} to {} are damaged. The others are served",
            self.partition.name,
            offsets.start,
            header.last_offset(),
        );
        if junk.is_none() {
            Writer::lock(self.files, self.partition).await?.sync().await?;
            self.cut().await?;
        }
        Ok(())
    }

    /// Takes in the placeholder that an interrupted recovery has left at the log's end, if there is
    /// one. Says whether there was.
    async fn adopt_placeholder(&self) -> Result<bool, DiskError> {
        let mut window = self.window().await?;
        let (at, next) = self.end();
        let header = Header::parse(&window.read(at..at + HEADER_BYTES as u64).await?);
        let is_plausible = |header: &Header| {
            (header.base_offset, header.record_count) == (next, 0)
                && (HEADER_BYTES..=MAX_BYTES).contains(&header.size())
        };
        let Some(header) = header.filter(is_plausible) else { return Ok(false) };
        let bytes = window.read(at..at + header.size() as u64).await?;
        let is_placeholder = batch::crc_matches(&Header { crc: !header.crc, ..header }, &bytes);
        if is_placeholder {
            self.adopt(&header, &[]);
        }
        Ok(is_placeholder)
    }

    /// Writes `bytes` at the position `at`, and leaves the other bytes of their blocks as they are.
    /// They are durable at once, since the cut that follows takes away the trailer, without which a
    /// repeated recovery would not know that they are needed.
    async fn overwrite(&self, at: u64, bytes: &[u8]) -> Result<(), StorageError> {
        let start = at - at % BLOCK as u64;
        let end = at + bytes.len() as u64;
        let base = self.partition.log().active().base;
        let file = self.files.log(self.partition, base).await?;
        let mut window = self.window().await?;
        let before = window.read(start..at).await?;
        let after = window.read(end..end.next_multiple_of(BLOCK as u64)).await?;
        let blocks = AlignedBuf::padded(&[&before, bytes, &after].concat());
        Ok(file.write_durably(start, vec![blocks], SyncPoint::TornEnd).await?)
    }

    /// Keeps a copy of these bytes, unless they are only padding.
    pub async fn set_aside(
        &self,
        bytes: Range<u64>,
        aside: &mut AsideWriter,
    ) -> Result<(), DiskError> {
        let mut window = self.window().await?;
        for part in parts(bytes) {
            if !window.is_blank(part.clone()).await? {
                aside.add_unless_full(self.env, window.read(part).await?).await?;
            }
        }
        Ok(())
    }

    /// Cuts the file at the log's end.
    pub async fn cut(&self) -> Result<(), StorageError> {
        Ok(Writer::lock(self.files, self.partition).await?.cut(names::LOG, self.end().0).await?)
    }

    fn adopt(&self, header: &Header, records: &[u8]) {
        self.partition.log_mut().append_written(header, records, self.env.date());
    }

    /// The position and the offset at which the log ends so far.
    pub fn end(&self) -> (u64, Offset) {
        let end = self.partition.log().end();
        (end.position.into(), end.offset)
    }

    fn path(&self) -> String {
        self.partition.path(self.partition.log().active().base, names::LOG)
    }

    fn damaged(&self, position: u64) -> StorageError {
        let what = "an acknowledged batch is missing or fails its checksum";
        StorageError::Damaged { path: self.env.volume.path(&self.path()), position, what }
    }

    fn inconsistent(&self, what: &'static str) -> StorageError {
        StorageError::Inconsistent { path: self.env.volume.path(&self.path()), what }
    }
}

/// The bytes of those of `batches` that follow one another from `next` on.
fn contiguous(batches: &[(Header, &[u8])], mut next: Offset) -> Bytes {
    let mut found = Vec::new();
    for (header, bytes) in batches {
        if header.base_offset == next {
            found.extend_from_slice(bytes);
            next = header.last_offset().next();
        }
    }
    found.into()
}
