//! The batches that have been fetched and not yet visited. A visit can stop in the middle of one,
//! so that a large batch is handled in small parts.

use std::collections::VecDeque;

use super::cursor::Cursor;
use super::selection::{Selection, Verdict};
use crate::client::fetch::FetchedBatch;
use crate::client::{ClientError, Result};
use crate::kafka::format::batch::{self, HEADER_BYTES, Header};
use crate::kafka::format::compression::{Codec, Decompressor};
use crate::kafka::format::record::Record;

/// The largest that one batch may be once it is decompressed.
const MAX_EXPANDED_BYTES: usize = 256 << 20;

/// How much one poll may still visit.
pub struct Allowance {
    pub records: u64,
    pub bytes: usize,
}

pub struct Buffer {
    /// Each batch with its partition, in the order of their arrival.
    batches: VecDeque<(i32, FetchedBatch)>,
    bytes: usize,
    /// How many bytes of the first batch's records have been visited, once it has been opened.
    visited_bytes: Option<usize>,
    decompressor: Decompressor,
}

impl Buffer {
    pub fn new() -> Self {
        let decompressor = Decompressor::new(MAX_EXPANDED_BYTES);
        Self { batches: VecDeque::new(), bytes: 0, visited_bytes: None, decompressor }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, index: i32, batch: FetchedBatch) {
        self.bytes += batch.bytes.len();
        self.batches.push_back((index, batch));
    }

    /// The partition of the first batch.
    pub fn next_partition(&self) -> Option<i32> {
        self.batches.front().map(|(index, _)| *index)
    }

    /// Visits the wanted records of the first batch, and moves its partition's `cursor` past them.
    /// Returns `false` if the allowance ran out first.
    pub fn visit_batch(
        &mut self,
        cursor: &mut Cursor,
        selection: &Selection,
        allowance: &mut Allowance,
        visit: &mut impl FnMut(i32, &Header, Record<'_>),
    ) -> Result<bool> {
        let &(index, FetchedBatch { header, .. }) = self.batches.front().expect("there is a batch");
        let damaged = || ClientError::BadBatch { index, offset: header.base_offset };
        // A marker is passed even so, or a group would show it as lag.
        if allowance.records == 0 && !header.is_control() {
            return Ok(false);
        }
        let is_wanted = header.base_offset < cursor.end();
        let (plain, visited) =
            if is_wanted { self.open_batch().ok_or_else(damaged)? } else { (&[][..], 0) };
        let mut rest = &plain[visited..];
        while !rest.is_empty() {
            let unvisited = rest.len();
            if allowance.bytes == 0 || allowance.records == 0 {
                self.visited_bytes = Some(plain.len() - unvisited);
                return Ok(false);
            }
            let record = Record::decode(&mut rest).ok_or_else(damaged)?;
            allowance.bytes = allowance.bytes.saturating_sub(unvisited - rest.len());
            let offset = header.offset_of(&record);
            if Some(offset) < cursor.position() || offset >= cursor.end() {
                continue;
            }
            match selection.judge(header.timestamp_of(&record)) {
                Verdict::Visit => {
                    allowance.records -= 1;
                    visit(index, &header, record);
                }
                Verdict::Skip => {}
                Verdict::EndPartition => cursor.end_at(offset),
            }
            cursor.advance(offset.next());
        }
        cursor.note_visited(&header);
        self.batches.pop_front();
        self.bytes -= header.size();
        self.visited_bytes = None;
        Ok(true)
    }

    /// The first batch's records, and how many of their bytes have been visited. The first call
    /// checks the batch and decompresses it, and returns `None` if that fails.
    fn open_batch(&mut self) -> Option<(&[u8], usize)> {
        let (_, FetchedBatch { header, bytes, is_data }) = self.batches.front()?;
        let plain = match self.visited_bytes {
            Some(_) if header.codec() == Some(Codec::None) => &bytes[HEADER_BYTES..],
            Some(_) => self.decompressor.last_output(),
            None if !batch::crc_matches(header, bytes) => return None,
            // Compaction may leave an empty batch that still names its codec.
            None if !is_data || header.record_count == 0 => &[],
            None => batch::expand(header, bytes, &mut self.decompressor)?,
        };
        Some((plain, self.visited_bytes.unwrap_or(0)))
    }
}
