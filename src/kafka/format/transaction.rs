//! What transactions leave in a partition: the markers that end them, and the list of those that
//! were aborted.
//!
//! ```text
//! marker     a control batch of one record, with no sequence
//!            key    version 0  i16   abort 0 or commit 1  i16
//!            value  version 0  i16   the coordinator's epoch  i32
//! .txnindex  version 0  i16   producer id  i64   first offset  i64   marker's offset  i64
//!            the last stable offset after the marker  i64
//! ```

use bytes::{Buf, BufMut};

use super::batch::{Batch, Header, Producer};
use super::record::{self, Record};
use crate::base::{Offset, Timestamp};

pub const ABORTED_ENTRY_BYTES: usize = 34;
/// The size of a batch that holds a marker.
pub const MARKER_BATCH_BYTES: usize = 78;
const VERSION: i16 = 0;

/// A producer's id, and the epoch that tells it from earlier holders of that id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerIdentity {
    pub id: i64,
    pub epoch: i16,
}

impl ProducerIdentity {
    pub const NONE: Self = Self { id: -1, epoch: -1 };
}

impl Producer {
    pub fn identity(&self) -> ProducerIdentity {
        ProducerIdentity { id: self.id, epoch: self.epoch }
    }
}

impl From<ProducerIdentity> for Producer {
    fn from(ProducerIdentity { id, epoch }: ProducerIdentity) -> Self {
        Self { id, epoch, ..Self::NONE }
    }
}

/// How a transaction ends, numbered as in its marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Abort = 0,
    Commit = 1,
}

impl Decision {
    pub fn commit_if(is_committed: bool) -> Self {
        if is_committed { Self::Commit } else { Self::Abort }
    }

    /// Reads a control record's key. Returns `None` for the kinds that have nothing to do with
    /// transactions.
    pub fn of(record: &Record<'_>) -> Option<Self> {
        match record.key?.get(2..4)? {
            [0, 0] => Some(Self::Abort),
            [0, 1] => Some(Self::Commit),
            _ => None,
        }
    }
}

/// The control record that ends a producer's transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: ProducerIdentity,
    pub decision: Decision,
    pub coordinator_epoch: i32,
}

impl Marker {
    /// Reads the marker in a batch. Returns `None` for any other batch, and for a marker that
    /// compaction has emptied.
    #[inline]
    pub fn of(header: &Header, records: &[u8]) -> Option<Self> {
        if !header.is_control() {
            return None;
        }
        let record = record::iter(records).next()?;
        Some(Self {
            producer: header.producer.identity(),
            decision: Decision::of(&record)?,
            coordinator_epoch: record.value?.get(2..)?.try_get_i32().ok()?,
        })
    }

    pub fn to_batch(self, time: Timestamp) -> Batch {
        let key = [VERSION, self.decision as i16].map(i16::to_be_bytes).concat();
        let value = [&VERSION.to_be_bytes()[..], &self.coordinator_epoch.to_be_bytes()].concat();
        Batch::control(Record::new(0, Some(&key), Some(&value)), time, self.producer.into())
    }
}

/// An aborted transaction, as listed in the `.txnindex` of its marker's segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTxn {
    pub producer_id: i64,
    /// The offset of the transaction's first batch.
    pub first_offset: Offset,
    /// The offset of its abort marker.
    pub marker_offset: Offset,
    /// The last stable offset after the marker. No later entry has a first offset before this.
    pub last_stable: Offset,
}

impl AbortedTxn {
    /// Appends the entry to the bytes of a `.txnindex`.
    pub fn put(&self, index: &mut Vec<u8>) {
        index.put_i16(VERSION);
        let fields =
            [self.producer_id, self.first_offset.0, self.marker_offset.0, self.last_stable.0];
        index.extend(fields.map(i64::to_be_bytes).as_flattened());
    }

    pub fn parse(entry: &[u8; ABORTED_ENTRY_BYTES]) -> Self {
        let mut fields = &entry[2..];
        let producer_id = fields.get_i64();
        let [first_offset, marker_offset, last_stable] = [(); 3].map(|()| Offset(fields.get_i64()));
        Self { producer_id, first_offset, marker_offset, last_stable }
    }

    /// The entries of `index` whose markers are at or after `from`.
    pub fn all_from(index: &[u8], from: Offset) -> impl Iterator<Item = Self> {
        let (entries, _) = index.as_chunks();
        let first = entries.partition_point(|entry| Self::parse(entry).marker_offset < from);
        entries[first..].iter().map(Self::parse)
    }
}

/// A set of aborted transactions, sorted so that the one a batch belongs to is found quickly.
#[derive(Default)]
pub struct AbortedTxns(Vec<AbortedTxn>);

impl AbortedTxns {
    pub fn new(mut entries: Vec<AbortedTxn>) -> Self {
        entries.sort_unstable_by_key(|entry| (entry.producer_id, entry.marker_offset));
        Self(entries)
    }

    /// The aborted transaction that the batch is in, or ends.
    pub fn of(&self, header: &Header) -> Option<&AbortedTxn> {
        let id = header.producer.id;
        let offset = header.base_offset;
        let is_before =
            |entry: &AbortedTxn| (entry.producer_id, entry.marker_offset) < (id, offset);
        let next = self.0.get(self.0.partition_point(is_before))?;
        (header.is_transactional() && next.producer_id == id && next.first_offset <= offset)
            .then_some(next)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;

    #[test]
    fn an_independent_decoder_reads_a_marker() {
        let producer = ProducerIdentity { id: 9, epoch: 2 };
        let marker = Marker { producer, decision: Decision::Commit, coordinator_epoch: 5 };
        let batch = marker.to_batch(Timestamp(1000));
        assert_eq!(Marker::of(&batch.header, &batch.records), Some(marker));
        let record = RecordBatchDecoder::decode(&mut batch.to_bytes()).unwrap().records.remove(0);
        assert!(record.control && record.transactional);
        assert_eq!((record.producer_id, record.producer_epoch, record.sequence), (9, 2, -1));
        assert_eq!(record.key.unwrap(), [0, 0, 0, 1][..]);
        assert_eq!(record.value.unwrap(), [0, 0, 0, 0, 0, 5][..]);
    }
}
