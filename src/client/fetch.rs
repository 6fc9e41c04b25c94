//! Builds Fetch requests, and tells which batches of a response a consumer is meant to see.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};

use super::{ClientError, Result};
use crate::base::{Offset, Uuid};
use crate::kafka::format::batch::{self, FRAMING_BYTES, HEADER_BYTES, Header, MAGIC, MAGIC_AT};
use crate::kafka::format::transaction::{Decision, Marker};
use crate::kafka::protocol::messages::fetch::*;

const MAX_FETCH_BYTES: i32 = 32 << 20;

pub struct FetchedBatch {
    pub header: Header,
    pub bytes: Bytes,
    /// False for a transaction marker, and for a batch of a transaction that the fetch lists as
    /// aborted.
    pub is_data: bool,
}

/// A Fetch that does not wait, for up to `max_bytes` of each partition from its offset on.
pub fn fetch_request(
    name: &str,
    id: Uuid,
    offsets: impl Iterator<Item = (i32, Offset)>,
    max_bytes: i32,
) -> FetchRequest {
    let partition =
        |(index, offset)| FetchPartition { index, offset, max_bytes, ..Default::default() };
    let topic = FetchTopic { name: name.into(), id, partitions: offsets.map(partition).collect() };
    FetchRequest { max_bytes: MAX_FETCH_BYTES, topics: vec![topic], ..Default::default() }
}

/// Splits a partition's records into batches, up to the first that is cut short or in another
/// format. The response lists where each aborted transaction begins, and the producer's next abort
/// marker ends it.
pub fn batches_of(answer: &FetchedPartition) -> Vec<FetchedBatch> {
    let mut listed = answer.aborted_transactions.clone().unwrap_or_default();
    listed.sort_unstable_by_key(|aborted| aborted.first_offset);
    let mut listed = listed.into_iter().peekable();
    // The producers that are in an aborted transaction at this point of the log.
    let mut aborting = BTreeSet::new();
    let mut received = Vec::new();
    for piece in &answer.records.0 {
        for (header, bytes) in batch::split(piece).take_while(|(header, _)| header.magic == MAGIC) {
            while let Some(begun) = listed.next_if(|next| next.first_offset <= header.last_offset())
            {
                aborting.insert(begun.producer_id);
            }
            let marker = Marker::of(&header, &bytes[HEADER_BYTES..]);
            if marker.is_some_and(|marker| marker.decision == Decision::Abort) {
                aborting.remove(&header.producer.id);
            }
            let is_aborted = header.is_transactional() && aborting.contains(&header.producer.id);
            let is_data = !is_aborted && !header.is_control();
            received.push(FetchedBatch { header, bytes: piece.slice_ref(bytes), is_data });
        }
    }
    received
}

/// Checks what follows the first `whole_bytes` of a partition's records, and so begins at `offset`.
/// It may be a batch that the size limit has cut short, which the next fetch gets. Anything else
/// would be fetched again for ever.
pub fn check_rest(answer: &FetchedPartition, whole_bytes: usize, offset: Offset) -> Result<()> {
    let index = answer.index;
    let rest = answer.records.0.first().and_then(|records| records.get(whole_bytes..));
    let Some(rest) = rest.filter(|rest| rest.len() > MAGIC_AT) else { return Ok(()) };
    let length = (&rest[size_of::<Offset>()..]).get_i32();
    match rest[MAGIC_AT] as i8 {
        magic @ 0..MAGIC => Err(ClientError::OldFormat { index, offset, magic }),
        MAGIC if length >= (HEADER_BYTES - FRAMING_BYTES) as i32 => Ok(()),
        _ => Err(ClientError::BadBatch { index, offset }),
    }
}
