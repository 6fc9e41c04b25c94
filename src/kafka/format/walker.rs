//! Checks the batches of a file whose bytes arrive in chunks of any size, as they do while it is
//! copied for a backup, an import or an export.

use std::ops::Range;

use bytes::Buf;

use super::batch::{FRAMING_BYTES, Header, MAGIC_AT, MAX_BYTES};
use super::check::{BatchCheck, Flaw};
use crate::base::Offset;

/// The size of an empty message in Kafka's first format.
const SMALLEST_BYTES: usize = FRAMING_BYTES + 14;

pub struct BatchWalker {
    /// The position after the last good batch.
    pub position: u64,
    /// The offset after the last good batch.
    pub next: Offset,
    /// No batch reaches this offset.
    limit: Offset,
    /// The front of a batch whose end is in a later chunk.
    partial: Vec<u8>,
    /// The size that the batch at `position` claims, once that has been read and is possible.
    pub claimed_bytes: usize,
}

impl BatchWalker {
    /// Starts at `position`, and takes batches that lie within `offsets`. They may skip offsets,
    /// since the log may have been compacted.
    pub fn new(position: u64, Range { start: next, end: limit }: Range<Offset>) -> Self {
        Self { position, next, limit, partial: Vec::new(), claimed_bytes: 0 }
    }

    /// Calls `each` with every batch that `chunk` completes. The walker must not be fed again after
    /// a flaw.
    pub fn feed(
        &mut self,
        mut chunk: &[u8],
        mut each: impl FnMut(&Header, &[u8]),
    ) -> Result<(), Flaw> {
        while !chunk.is_empty() {
            let has_partial = !self.partial.is_empty();
            let wanted = self.wanted(if has_partial { &self.partial } else { chunk })?;
            self.claimed_bytes = wanted;
            let (front, rest) = chunk.split_at(chunk.len().min(wanted - self.partial.len()));
            chunk = rest;
            // A batch that lies within one chunk is checked where it is, without a copy.
            if !has_partial && front.len() == wanted && wanted > FRAMING_BYTES {
                self.take(front, &mut each)?;
                continue;
            }
            self.partial.extend_from_slice(front);
            if self.partial.len() == wanted && wanted > FRAMING_BYTES {
                let mut whole = std::mem::take(&mut self.partial);
                self.take(&whole, &mut each)?;
                whole.clear();
                self.partial = whole;
            }
        }
        Ok(())
    }

    /// Checks that the file has not ended in the middle of a batch.
    pub fn finish(&self) -> Result<(), Flaw> {
        if self.partial.is_empty() { Ok(()) } else { Err(Flaw::CutShort) }
    }

    /// The size of the batch that begins with `front`. If `front` is too short to tell, the number
    /// of bytes that would.
    fn wanted(&self, front: &[u8]) -> Result<usize, Flaw> {
        let Some(mut length) = front.get(8..FRAMING_BYTES) else { return Ok(FRAMING_BYTES) };
        let size = FRAMING_BYTES + length.get_u32() as usize;
        (SMALLEST_BYTES..=MAX_BYTES).contains(&size).then_some(size).ok_or(Flaw::Length)
    }

    /// Checks one whole batch, gives it to `each` and steps over it.
    fn take(&mut self, bytes: &[u8], each: &mut impl FnMut(&Header, &[u8])) -> Result<(), Flaw> {
        let check = BatchCheck::within(self.next..self.limit);
        let parsed = Header::parse(bytes).ok_or(Flaw::Checksum);
        let checked = parsed.and_then(|header| check.batch(&header, bytes).map(|()| header));
        let header = checked.map_err(|flaw| if is_old(bytes) { Flaw::OldFormat } else { flaw })?;
        each(&header, bytes);
        self.position += bytes.len() as u64;
        self.next = header.last_offset().next();
        self.claimed_bytes = 0;
        Ok(())
    }
}

/// Whether `bytes` are an intact message from before Kafka 0.11, which has a CRC-32 where a batch
/// has its leader epoch.
fn is_old(bytes: &[u8]) -> bool {
    bytes[FRAMING_BYTES..MAGIC_AT] == crc32fast::hash(&bytes[MAGIC_AT..]).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::format::batch::Batch;

    fn log(offsets: &[i64]) -> Vec<u8> {
        offsets.iter().flat_map(|offset| Batch::sample(*offset).to_bytes()).collect()
    }

    fn walk(bytes: &[u8], chunk_bytes: usize) -> (Vec<i64>, Result<(), Flaw>) {
        let mut walker = BatchWalker::new(0, Offset(0)..Offset(9));
        let mut found = Vec::new();
        let mut note = |header: &Header, _: &[u8]| found.push(header.base_offset.0);
        let fed = bytes.chunks(chunk_bytes).try_for_each(|chunk| walker.feed(chunk, &mut note));
        (found, fed.and(walker.finish()))
    }

    #[test]
    fn where_the_chunks_break_makes_no_difference() {
        let sound = log(&[0, 1, 5]);
        let mut flipped = sound.clone();
        flipped[140] ^= 1;
        let padded = [log(&[0]), vec![0; 40]].concat();
        for size in 1..=sound.len() {
            assert_eq!(walk(&sound, size), (vec![0, 1, 5], Ok(())));
            assert_eq!(walk(&sound[..200], size), (vec![0, 1], Err(Flaw::CutShort)));
            assert_eq!(walk(&flipped, size), (vec![0], Err(Flaw::Checksum)));
            assert_eq!(walk(&log(&[3, 2]), size), (vec![3], Err(Flaw::Offset)));
            assert_eq!(walk(&log(&[3, 9]), size), (vec![3], Err(Flaw::Offset)));
            assert_eq!(walk(&padded, size), (vec![0], Err(Flaw::Length)));
        }
    }
}
