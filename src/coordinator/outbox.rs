//! What the coordinator leaves to be done: records to store, and replies that wait for them.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::sync::oneshot;

use crate::format::Timestamp;
use crate::format::batch::{Batch, Producer};
use crate::format::compression::Codec;
use crate::format::record::Record;

/// A round takes no further events once it has this much.
const FULL_BYTES: usize = 256 << 10;

/// Dropping it tells the client that the coordinator is not available.
pub type Reply<T> = oneshot::Sender<T>;

/// Records that are stored together or not at all.
#[derive(Default)]
pub struct Round {
    records: Vec<(Bytes, Option<Bytes>)>,
    bytes: usize,
    replies: Vec<Box<dyn FnOnce()>>,
}

impl Round {
    pub fn take_batch(&mut self, time: Timestamp) -> Option<Batch> {
        let entries = std::mem::take(&mut self.records);
        let records = (0..).zip(&entries);
        let records: Vec<_> = records
            .map(|(at, (key, value))| Record::new(at, Some(key), value.as_deref()))
            .collect();
        (!records.is_empty()).then(|| Batch::build(&records, time, Codec::None, Producer::NONE))
    }

    /// To be called once its batch and all earlier ones are durable.
    pub fn release(self) {
        self.replies.into_iter().for_each(|send| send());
    }
}

#[derive(Default)]
pub struct Outbox(VecDeque<Round>);

impl Outbox {
    /// Even a reply that changes nothing waits, since it may tell of what is not yet durable.
    pub fn reply<T: 'static>(&mut self, to: Reply<T>, value: T) {
        self.last().replies.push(Box::new(|| drop(to.send(value))));
    }

    pub fn next_round(&mut self) -> Option<Round> {
        self.0.pop_front()
    }

    pub fn is_backed_up(&self) -> bool {
        self.0.len() > 1
    }

    pub(super) fn store(&mut self, key: Bytes, value: Option<Bytes>) {
        let round = self.last();
        round.bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
        round.records.push((key, value));
    }

    /// Marks a place where a crash may fall between the records.
    pub(super) fn allow_break(&mut self) {
        if self.0.back().is_some_and(|round| round.bytes >= FULL_BYTES) {
            self.0.push_back(Round::default());
        }
    }

    fn last(&mut self) -> &mut Round {
        if self.0.is_empty() {
            self.0.push_back(Round::default());
        }
        self.0.back_mut().expect("there is one now")
    }
}
