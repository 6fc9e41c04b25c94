//! Builds Fetch requests, and tells which batches of a response a consumer is meant to see.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::base::{Offset, Uuid};
use crate::kafka::format::batch::{self, HEADER_BYTES, Header};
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

/// Splits a partition's records into batches. The response lists where each aborted transaction
/// begins, and the producer's next abort marker ends it.
pub fn batches_of(answer: &FetchedPartition) -> Vec<FetchedBatch> {
    let mut listed = answer.aborted_transactions.clone().unwrap_or_default();
    listed.sort_unstable_by_key(|aborted| aborted.first_offset);
    let mut listed = listed.into_iter().peekable();
    // The producers that are in an aborted transaction at this point of the log.
    let mut aborting = BTreeSet::new();
    let mut received = Vec::new();
    for piece in &answer.records.0 {
        for (header, bytes) in batch::split(piece) {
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
