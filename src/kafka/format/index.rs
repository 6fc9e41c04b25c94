//! The entries of a segment's sparse indexes. Offsets count from the segment's base.
//!
//! ```text
//! .index       last offset of a batch  i32   position of its first byte  i32
//! .timeindex   largest timestamp so far  i64   last offset of the first batch to reach it  i32
//! .gaps        the offset that follows a gap  i32   the position at which it does  i32
//! ```

use bytes::{Buf, BufMut};

use crate::base::{Offset, Position, Timestamp};

pub const OFFSET_ENTRY_BYTES: usize = 8;
pub const TIME_ENTRY_BYTES: usize = 12;
/// The whole `.gaps` of an imported segment whose offsets may skip anywhere.
pub const UNLISTED_GAPS: &[u8] = &[0xff; OFFSET_ENTRY_BYTES];

/// Appends an entry to an `.index`, or to a `.gaps` file, which has the same layout.
pub fn put_offset_entry(index: &mut Vec<u8>, base: Offset, last: Offset, position: Position) {
    index.put_u32((last - base) as u32);
    index.put_u32(position.0);
}

pub fn put_time_entry(index: &mut Vec<u8>, base: Offset, timestamp: Timestamp, offset: Offset) {
    index.put_i64(timestamp.0);
    index.put_u32((offset - base) as u32);
}

/// The last offset and the position in the entry at the front of `entry`.
pub fn offset_entry(mut entry: &[u8], base: Offset) -> (Offset, Position) {
    (base + entry.get_u32().into(), Position(entry.get_u32()))
}

pub fn time_entry(mut entry: &[u8], base: Offset) -> (Timestamp, Offset) {
    (Timestamp(entry.get_i64()), base + entry.get_u32().into())
}

/// The last indexed batch that ends at or before `target`: its last offset and its position.
pub fn offset_floor(index: &[u8], base: Offset, target: Offset) -> Option<(Offset, Position)> {
    floor::<OFFSET_ENTRY_BYTES, _, _>(index, target, |entry| offset_entry(entry, base))
}

/// The offset with which the log goes on at `position`, if a gap lies before it.
pub fn after_gap(gaps: &[u8], base: Offset, position: Position) -> Option<Offset> {
    let entry = floor::<OFFSET_ENTRY_BYTES, _, _>(gaps, position, |entry| {
        let (offset, at) = offset_entry(entry, base);
        (at, offset)
    });
    entry.filter(|(at, _)| *at == position).map(|(_, offset)| offset)
}

/// The last entry whose timestamp is at or before `target`.
pub fn time_floor(index: &[u8], base: Offset, target: Timestamp) -> Option<(Timestamp, Offset)> {
    floor::<TIME_ENTRY_BYTES, _, _>(index, target, |entry| time_entry(entry, base))
}

/// The last of the `N`-byte entries whose key is at or before `target`, as its key and its value.
fn floor<const N: usize, K: Ord, V>(
    index: &[u8],
    target: K,
    decode: impl Fn(&[u8]) -> (K, V),
) -> Option<(K, V)> {
    let (entries, _) = index.as_chunks::<N>();
    let after = entries.partition_point(|entry| decode(entry).0 <= target);
    Some(decode(&entries[after.checked_sub(1)?]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_is_the_last_entry_not_past_the_target() {
        let index = [0, 0, 0, 4, 0, 0, 0x10, 1, 0, 0, 0, 9, 0, 0, 0x20, 2];
        let floor = |target| offset_floor(&index, Offset(100), Offset(target));
        assert_eq!(floor(103), None);
        assert_eq!(floor(104), Some((Offset(104), Position(0x1001))));
        assert_eq!(floor(108), Some((Offset(104), Position(0x1001))));
        assert_eq!(floor(500), Some((Offset(109), Position(0x2002))));
    }
}
