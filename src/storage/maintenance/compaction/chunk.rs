//! Reading a pass's segments, a chunk of whole batches at a time.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::target::{IO_BYTES, Target};
use crate::base::Offset;
use crate::base::memory::Charge;
use crate::kafka::format::batch::{self, HEADER_BYTES, Header};
use crate::kafka::format::reader::{self, RecordHead, RecordsError};
use crate::kafka::format::transaction::{AbortedTxn, AbortedTxns};
use crate::storage::StorageError;
use crate::storage::segment::scanner::Scanner;
use crate::storage::segment::{IndexKind, Segment};

/// A batch's records could not be decoded. Its keys are unknown, so nothing near it is safe to drop.
pub struct Unreadable;

impl From<RecordsError> for Unreadable {
    fn from(_: RecordsError) -> Self {
        Self
    }
}

pub fn is_tombstone(record: &RecordHead<'_>) -> bool {
    !record.has_value && record.key.is_some()
}

/// Whole batches, whose transactions have all been decided.
#[derive(Clone, Default)]
pub struct Chunk {
    batches: Bytes,
    aborts: Arc<AbortedTxns>,
}

/// One batch of a chunk.
pub struct StoredBatch {
    pub header: Header,
    pub records: Bytes,
    /// The aborted transaction that it is in, or ends.
    pub aborted: Option<AbortedTxn>,
}

impl Chunk {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn offsets(&self) -> Range<Offset> {
        let ranges = batch::split(&self.batches).map(|(header, _)| header.offsets());
        ranges.reduce(|first, last| first.start..last.end).unwrap_or_default()
    }

    /// What decoding any one of its batches may take of the memory for codecs.
    pub fn decoding_bytes(&self) -> usize {
        let needed = |(header, bytes): (Header, &[u8])| {
            reader::memory_needed(&header, &bytes[HEADER_BYTES..])
        };
        batch::split(&self.batches).map(needed).max().unwrap_or(0)
    }

    pub fn first(&self) -> Option<StoredBatch> {
        let (header, bytes) = batch::split(&self.batches).next()?;
        let records = self.batches.slice(HEADER_BYTES..bytes.len());
        Some(StoredBatch { header, records, aborted: self.aborts.of(&header).copied() })
    }

    /// Drops the first batch, which has this header.
    pub fn skip(&mut self, header: &Header) {
        self.batches = self.batches.slice(header.size()..);
    }

    pub fn take_first(&mut self) -> Option<StoredBatch> {
        self.first().inspect(|batch| self.skip(&batch.header))
    }
}

/// Reads segments from their start. The caller holds the partition's `maintenance` lock from
/// opening a segment until it has read all that it wants of it.
pub struct ChunkReader<'a> {
    target: &'a Target<'a>,
    /// The aborted transactions that overlap the offsets `aborts_cover`.
    aborts: Arc<AbortedTxns>,
    aborts_cover: Range<Offset>,
    aborts_charge: Option<Charge>,
}

pub struct OpenSegment {
    segment: Segment,
    scanner: Scanner,
}

impl<'a> ChunkReader<'a> {
    pub fn new(target: &'a Target<'a>) -> Self {
        let (aborts, aborts_cover, aborts_charge) = Default::default();
        Self { target, aborts, aborts_cover, aborts_charge }
    }

    pub async fn open(&self, segment: &Segment) -> Result<OpenSegment, StorageError> {
        let Target { context, partition, .. } = self.target;
        let scanner = context.indexes.scanner_from_start(partition, segment.base).await?;
        Ok(OpenSegment { segment: *segment, scanner })
    }

    pub async fn next(&mut self, open: &mut OpenSegment) -> Result<Option<Chunk>, StorageError> {
        let Target { context, partition, .. } = self.target;
        let OpenSegment { segment, scanner } = open;
        self.target.check_not_stopped()?;
        let permit = context.files.read_permit().await;
        let file = context.files.log(partition, segment.base).await?;
        let extent = partition.log().extent(segment.base);
        let batches =
            scanner.next_chunk(&file, extent, IO_BYTES, &context.env.memory.reads).await?;
        drop((file, permit));
        let Some(batches) = batches else { return Ok(None) };
        if !self.aborts_cover.contains(&segment.base)
            && batch::split(&batches).any(|(header, _)| header.is_transactional())
        {
            self.load_aborts(segment).await?;
        }
        Ok(Some(Chunk { batches, aborts: self.aborts.clone() }))
    }

    /// Waits for `bytes` of the memory for codecs. Uncompressed batches need none.
    pub async fn reserve_codecs(&self, bytes: usize) -> Option<Charge> {
        let codecs = &self.target.context.env.memory.codecs;
        if bytes > 0 { Some(codecs.reserve(bytes).await) } else { None }
    }

    /// Loads the aborted transactions of `first`, and of as many later segments as is cheap. A
    /// look-up reads every entry up to the end of the longest transaction, so one for each chunk
    /// could take quadratic time.
    async fn load_aborts(&mut self, first: &Segment) -> Result<(), StorageError> {
        let Target { context, partition, .. } = self.target;
        let end = {
            let log = partition.log();
            let stable = log.last_stable().min(log.active().base);
            let max_bytes = context.env.memory.share() as u64 / 128;
            let mut bytes = 0;
            let covered = log.segments_from(first.base).take_while(|segment| {
                bytes += segment.indexes[IndexKind::Aborted].bytes;
                bytes <= max_bytes && segment.base < stable && segment.next <= stable
            });
            covered.last().unwrap_or(first).next
        };
        let aborted = context.indexes.aborted_in(partition, first.base..end).await?;
        self.aborts_charge.replace(context.env.memory.compaction.charge(size_of_val(&aborted[..])));
        self.aborts = context.env.worker.execute(|| Arc::new(AbortedTxns::new(aborted))).await;
        self.aborts_cover = first.base..end;
        Ok(())
    }
}
