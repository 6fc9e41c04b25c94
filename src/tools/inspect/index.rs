//! Streams the entries of one of a segment's indexes, checking their order.

use bytes::Buf;

use super::error::{Damage, with_retries};
use super::window::Window;
use super::{InspectError, Kind, Segment};
use crate::base::{Offset, Position, Timestamp};
use crate::kafka::format::index::{OFFSET_ENTRY_BYTES, TIME_ENTRY_BYTES, UNLISTED_GAPS};
use crate::kafka::format::transaction::{ABORTED_ENTRY_BYTES, AbortedTxn};

/// An entry of any of a segment's indexes.
#[derive(Clone, Copy)]
pub struct Entry {
    pub kind: Kind,
    /// The entry's number in its file, from 0.
    pub number: u64,
    pub offset: Offset,
    /// Set in an `.index` or a `.gaps` file.
    pub position: Option<Position>,
    /// Set in a `.timeindex`.
    pub timestamp: Option<Timestamp>,
    /// Set in a `.txnindex`. `offset` is then that of the transaction's marker.
    pub aborted: Option<AbortedTxn>,
}

impl Entry {
    /// The entry's position in its file.
    pub(super) fn byte(&self) -> u64 {
        self.number * entry_bytes(self.kind) as u64
    }

    fn follows(&self, earlier: &Self) -> bool {
        match self.kind {
            Kind::TimeIndex => self.timestamp > earlier.timestamp && self.offset >= earlier.offset,
            Kind::TxnIndex => self.offset > earlier.offset,
            _ => self.offset > earlier.offset && self.position > earlier.position,
        }
    }
}

fn entry_bytes(kind: Kind) -> usize {
    match kind {
        Kind::TimeIndex => TIME_ENTRY_BYTES,
        Kind::TxnIndex => ABORTED_ENTRY_BYTES,
        _ => OFFSET_ENTRY_BYTES,
    }
}

pub struct IndexReader {
    window: Window,
    kind: Kind,
    base: Offset,
    last: Option<Entry>,
}

impl IndexReader {
    pub fn open(segment: &Segment, kind: Kind) -> Result<Self, InspectError> {
        Ok(Self { window: Window::open(segment.path(kind))?, kind, base: segment.base, last: None })
    }

    /// Reads entries while they are `wanted`, and returns the last that is. Brokers do without an
    /// index that is missing or outdated, so here it counts as empty.
    pub(super) fn last_where(
        segment: &Segment,
        kind: Kind,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Option<Entry>, InspectError> {
        let mut index = match Self::open(segment, kind) {
            _ if segment.is_outdated(kind) => return Ok(None),
            Err(error) if error.is_missing_file() => return Ok(None),
            opened => opened?,
        };
        let mut found = None;
        while let Some(entry) = index.next()?.filter(&wanted) {
            found = Some(entry);
        }
        Ok(found)
    }

    pub fn next(&mut self) -> Result<Option<Entry>, InspectError> {
        let entry = with_retries(|| self.read().inspect_err(|_| self.window.invalidate()))?;
        self.last = entry.or(self.last);
        Ok(entry)
    }

    fn read(&mut self) -> Result<Option<Entry>, InspectError> {
        let kind = self.kind;
        let size = entry_bytes(kind);
        let number = self.last.map_or(0, |last| last.number + 1);
        let at = number * size as u64;
        if at >= self.window.len || self.is_unused(at, size)? {
            return Ok(None);
        }
        let mut bytes = self.window.read(at, size)?;
        if kind == Kind::Gaps && at == 0 && bytes == UNLISTED_GAPS {
            return Ok(None);
        } else if bytes.len() < size {
            let damage = Damage::CutShort { what: "an entry", found: bytes.len() };
            return Err(self.window.damaged(at, damage));
        }
        let aborted = bytes.first_chunk().filter(|_| kind == Kind::TxnIndex).map(AbortedTxn::parse);
        let timestamp = (kind == Kind::TimeIndex).then(|| Timestamp(bytes.get_i64()));
        let (offset, position) = match aborted {
            Some(aborted) => (aborted.marker_offset, None),
            None => (self.base + bytes.get_i32().into(), bytes.try_get_u32().ok().map(Position)),
        };
        let entry = Entry { kind, number, offset, position, timestamp, aborted };
        if offset < self.base || self.last.is_some_and(|last| !entry.follows(&last)) {
            return Err(self.window.damaged(at, Damage::EntryOrder));
        }
        Ok(Some(entry))
    }

    /// Whether the index has only zeros from `at` on, as Kafka's preallocated ones do. A time index
    /// of a single entry may rightly be zeros, for a record dated 1970.
    fn is_unused(&mut self, at: u64, size: usize) -> Result<bool, InspectError> {
        let is_only_time_entry = self.kind == Kind::TimeIndex && self.window.len == size as u64;
        if is_only_time_entry || self.window.read(at, size)? != &[0; ABORTED_ENTRY_BYTES][..size] {
            return Ok(false);
        }
        let is_unused = self.window.is_zero(at..self.window.len)?;
        self.window.invalidate(); // If a later entry has just been written, so has this one.
        Ok(is_unused)
    }
}
