//! Kafka's `.snapshot`: what it knew of a partition's producers below the offset in the file's name.
//! Only an import reads one.
//!
//! ```text
//! header  version 1  i16   CRC-32C of the rest  u32   count  i32
//! entry   producer id  i64   epoch  i16   last sequence  i32   last offset  i64   that batch's last
//!         offset delta  i32   timestamp  i64   coordinator's epoch  i32   open transaction's first offset  i64
//! ```

use bytes::Buf;

use super::transaction::Identity;
use crate::base::{Offset, Timestamp};

pub const EXTENSION: &str = "snapshot";
const ENTRY_BYTES: usize = 46;

/// A field that has nothing to say is negative.
pub struct Entry {
    pub producer: Identity,
    pub last_sequence: i32,
    pub last_offset: Offset,
    pub last_offset_delta: i32,
    pub timestamp: Timestamp,
    pub coordinator_epoch: i32,
    pub open_from: Offset,
}

/// `None` unless it is whole, and of the version that is known.
pub fn parse(mut file: &[u8]) -> Option<Vec<Entry>> {
    let (version, crc) = (file.try_get_i16().ok()?, file.try_get_u32().ok()?);
    let is_sound = version == 1 && crc == crc_fast::crc32_iscsi(file);
    let count = file.try_get_u32().ok()? as usize;
    let entries = file.chunks_exact(ENTRY_BYTES).map(|mut it| Entry {
        producer: Identity { id: it.get_i64(), epoch: it.get_i16() },
        last_sequence: it.get_i32(),
        last_offset: Offset(it.get_i64()),
        last_offset_delta: it.get_i32(),
        timestamp: Timestamp(it.get_i64()),
        coordinator_epoch: it.get_i32(),
        open_from: Offset(it.get_i64()),
    });
    (is_sound && file.len() == count * ENTRY_BYTES).then(|| entries.collect())
}
