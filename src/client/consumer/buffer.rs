//! The batches that have been fetched and not yet visited. A visit can stop in the middle of one,
//! so that a large batch is handled in small parts.

use std::collections::VecDeque;

use super::cursor::Cursor;
use super::selection::{Selection, Verdict};
use crate::client::fetch::FetchedBatch;
use crate::client::{ClientError, Result};
use crate::kafka::format::batch::{self, HEADER_BYTES, Header};
use crate::kafka::format::reader::RecordReader;
use crate::kafka::format::record::{MIN_FRAMING_BYTES, Record};

/// How much one poll may still visit.
pub struct Allowance {
    pub records: u64,
    pub bytes: usize,
}

pub struct Buffer {
    /// Each batch with its partition, in the order of their arrival.
    batches: VecDeque<(i32, FetchedBatch)>,
    bytes: usize,
    reader: RecordReader,
    /// Whether the reader stands in the first batch.
    is_open: bool,
}

impl Buffer {
    pub fn new() -> Self {
        Self { batches: VecDeque::new(), bytes: 0, reader: RecordReader::default(), is_open: false }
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
        if is_wanted && !self.is_open {
            self.open_batch().ok_or_else(damaged)?;
        }
        while is_wanted && self.is_open {
            let is_over = self.reader.records_read() == header.record_count;
            if !is_over && (allowance.bytes == 0 || allowance.records == 0) {
                return Ok(false);
            }
            let Some(record) = self.reader.next_record().map_err(|_| damaged())? else { break };
            allowance.bytes =
                allowance.bytes.saturating_sub(record.content_bytes() + MIN_FRAMING_BYTES);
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
        self.reader.close();
        self.is_open = false;
        Ok(true)
    }

    /// Checks the first batch, and has the reader start on it if it has records to visit. Returns
    /// `None` if it is damaged.
    fn open_batch(&mut self) -> Option<()> {
        let (_, FetchedBatch { header, bytes, is_data }) = self.batches.front()?;
        if !batch::crc_matches(header, bytes) {
            return None;
        }
        if *is_data && header.record_count != 0 {
            self.reader.open(header, bytes.slice(HEADER_BYTES..)).ok()?;
            self.is_open = true;
        }
        Some(())
    }
}
