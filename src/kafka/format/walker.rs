//! Checks the batches of a file whose bytes come in pieces of any size.

use bytes::Buf;

use super::batch::{FRAMING_BYTES, Header, MAGIC_AT, MAX_BYTES};
use super::check::BatchCheck;
pub use super::check::Flaw;
use crate::base::Offset;

/// That of an empty message of Kafka's first format.
const SMALLEST_BYTES: usize = FRAMING_BYTES + 14;

pub struct Walker {
    /// After the last good batch, as is `next`.
    pub position: u64,
    pub next: Offset,
    /// No batch reaches this offset.
    limit: Offset,
    /// The front of a batch whose end is yet to come.
    carried: Vec<u8>,
    /// What the batch at `position` says of its size, once that is known and possible.
    pub claimed_bytes: usize,
}

impl Walker {
    /// Offsets may skip, since the log may have been compacted.
    pub fn new(position: u64, offsets: std::ops::Range<Offset>) -> Self {
        let (next, limit) = (offsets.start, offsets.end);
        Self { position, next, limit, carried: Vec::new(), claimed_bytes: 0 }
    }

    /// Gives `each` the batches that `piece` completes. It must not be fed again after a flaw.
    pub fn feed(
        &mut self,
        mut piece: &[u8],
        mut each: impl FnMut(&Header, &[u8]),
    ) -> Result<(), Flaw> {
        while !piece.is_empty() {
            let is_carrying = !self.carried.is_empty();
            let wanted = self.wanted(if is_carrying { &self.carried } else { piece })?;
            self.claimed_bytes = wanted;
            let (front, rest) = piece.split_at(piece.len().min(wanted - self.carried.len()));
            piece = rest;
            if !is_carrying && front.len() == wanted && wanted > FRAMING_BYTES {
                self.take(front, &mut each)?;
                continue;
            }
            self.carried.extend_from_slice(front);
            if self.carried.len() == wanted && wanted > FRAMING_BYTES {
                let mut whole = std::mem::take(&mut self.carried);
                self.take(&whole, &mut each)?;
                whole.clear();
                self.carried = whole;
            }
        }
        Ok(())
    }

    /// For when the file has ended.
    pub fn finish(&self) -> Result<(), Flaw> {
        if self.carried.is_empty() { Ok(()) } else { Err(Flaw::CutShort) }
    }

    /// The size of the batch that begins with `front`, or of as much as tells that.
    fn wanted(&self, front: &[u8]) -> Result<usize, Flaw> {
        let Some(mut length) = front.get(8..FRAMING_BYTES) else { return Ok(FRAMING_BYTES) };
        let size = FRAMING_BYTES + length.get_u32() as usize;
        (SMALLEST_BYTES..=MAX_BYTES).contains(&size).then_some(size).ok_or(Flaw::Length)
    }

    fn take(&mut self, bytes: &[u8], each: &mut impl FnMut(&Header, &[u8])) -> Result<(), Flaw> {
        let check = BatchCheck::within(self.next..self.limit);
        let parsed = Header::parse(bytes).ok_or(Flaw::Checksum);
        let checked = parsed.and_then(|header| check.batch(&header, bytes).map(|()| header));
        let header = checked.map_err(|flaw| if is_old(bytes) { Flaw::OldFormat } else { flaw })?;
        each(&header, bytes);
        self.position += bytes.len() as u64;
        (self.next, self.claimed_bytes) = (header.last_offset().next(), 0);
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
    use crate::base::Timestamp;
    use crate::kafka::format::batch::{Batch, Producer};
    use crate::kafka::format::compression::Codec;
    use crate::kafka::format::record::Record;

    fn log(offsets: &[i64]) -> Vec<u8> {
        let batch = |offset: &i64| {
            let records = [Record::new(0, None, Some(b"value"))];
            let mut batch = Batch::build(&records, Timestamp(0), Codec::None, Producer::NONE);
            batch.header.base_offset = Offset(*offset);
            batch.to_bytes()
        };
        offsets.iter().flat_map(batch).collect()
    }

    fn walk(bytes: &[u8], piece_bytes: usize) -> (Vec<i64>, Result<(), Flaw>) {
        let (mut walker, mut found) = (Walker::new(0, Offset(0)..Offset(9)), Vec::new());
        let mut pieces = bytes.chunks(piece_bytes);
        let fed = pieces.try_for_each(|it| walker.feed(it, |it, _| found.push(it.base_offset.0)));
        (found, fed.and(walker.finish()))
    }

    #[test]
    fn where_the_pieces_break_makes_no_difference() {
        let sound = log(&[0, 1, 5]);
        let mut flipped = sound.clone();
        flipped[140] ^= 1;
        for size in 1..=sound.len() {
            assert_eq!(walk(&sound, size), (vec![0, 1, 5], Ok(())));
            assert_eq!(walk(&sound[..200], size), (vec![0, 1], Err(Flaw::CutShort)));
            assert_eq!(walk(&flipped, size), (vec![0], Err(Flaw::Checksum)));
            assert_eq!(walk(&log(&[3, 2]), size), (vec![3], Err(Flaw::Offset)));
            assert_eq!(walk(&log(&[3, 9]), size), (vec![3], Err(Flaw::Offset)));
            assert_eq!(
                walk(&[log(&[0]), vec![0; 40]].concat(), size),
                (vec![0], Err(Flaw::Length))
            );
        }
    }
}
