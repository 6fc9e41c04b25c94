//! Which batches of a fetch a consumer is meant to see.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::kafka::format::batch::{self, HEADER_BYTES, Header};
use crate::kafka::format::transaction::{Decision, Marker};
use crate::kafka::protocol::messages::fetch::FetchedPartition;

pub struct Received {
    pub header: Header,
    pub bytes: Bytes,
    /// It is neither a marker, nor in a transaction that the fetch lists as aborted.
    pub is_data: bool,
}

pub fn batches_of(answer: &FetchedPartition) -> Vec<Received> {
    let mut listed = answer.aborted_transactions.clone().unwrap_or_default();
    listed.sort_unstable_by_key(|it| it.first_offset);
    let (mut listed, mut aborting) = (listed.into_iter().peekable(), BTreeSet::new());
    let mut received = Vec::new();
    for piece in &answer.records.0 {
        for (header, bytes) in batch::split(piece) {
            while let Some(begun) = listed.next_if(|it| it.first_offset <= header.last_offset()) {
                aborting.insert(begun.producer_id);
            }
            if Marker::of(&header, &bytes[HEADER_BYTES..])
                .is_some_and(|it| it.decision == Decision::Abort)
            {
                aborting.remove(&header.producer.id);
            }
            let is_aborted = header.is_transactional() && aborting.contains(&header.producer.id);
            let is_data = !is_aborted && !header.is_control();
            received.push(Received { header, bytes: piece.slice_ref(bytes), is_data });
        }
    }
    received
}
