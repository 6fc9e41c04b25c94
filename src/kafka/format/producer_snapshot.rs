//! Kafka's `.snapshot`: what it knew of a partition's producers below the offset in the file's
//! name. Only an import reads one.
//!
//! ```text
//! header  version 1  i16   CRC-32C of the rest  u32   count  i32
//! entry   producer id  i64   epoch  i16   last sequence  i32   last offset  i64   that batch's last
//!         offset delta  i32   timestamp  i64   coordinator's epoch  i32   open transaction's first offset  i64
//! ```

use bytes::Buf;

use super::transaction::ProducerIdentity;
use crate::base::{Offset, Timestamp};

pub const EXTENSION: &str = "snapshot";
const ENTRY_BYTES: usize = 46;

/// The state of one producer. A field that does not apply is negative.
pub struct Entry {
    pub producer: ProducerIdentity,
    pub last_sequence: i32,
    pub last_offset: Offset,
    pub last_offset_delta: i32,
    pub timestamp: Timestamp,
    pub coordinator_epoch: i32,
    /// The first offset of the producer's open transaction.
    pub open_from: Offset,
}

/// Returns `None` unless the file is intact, and of the version that is known.
pub fn parse(mut file: &[u8]) -> Option<Vec<Entry>> {
    let version = file.try_get_i16().ok()?;
    let crc = file.try_get_u32().ok()?;
    let is_sound = version == 1 && crc == crc_fast::crc32_iscsi(file);
    let count = file.try_get_u32().ok()? as usize;
    let entries = file.chunks_exact(ENTRY_BYTES).map(|mut entry| Entry {
        producer: ProducerIdentity { id: entry.get_i64(), epoch: entry.get_i16() },
        last_sequence: entry.get_i32(),
        last_offset: Offset(entry.get_i64()),
        last_offset_delta: entry.get_i32(),
        timestamp: Timestamp(entry.get_i64()),
        coordinator_epoch: entry.get_i32(),
        open_from: Offset(entry.get_i64()),
    });
    (is_sound && file.len() == count * ENTRY_BYTES).then(|| entries.collect())
}
