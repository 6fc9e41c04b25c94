//! What the coordinator leaves to be done: records to store, and replies that wait for them.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::sync::oneshot;

use crate::base::Timestamp;
use crate::kafka::format::batch::{Batch, Producer};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::record::Record;

/// A round takes no further events once it has this much.
const FULL_BYTES: usize = 256 << 10;

/// Dropping it tells the client that the coordinator is not available.
pub type Reply<T> = oneshot::Sender<T>;

/// What goes to the disk at one time.
#[derive(Default)]
pub struct Round {
    /// They are stored together or not at all.
    records: Vec<(Bytes, Option<Bytes>)>,
    /// These follow the records, and are each sound without them and without one another.
    transactional: Vec<Batch>,
    bytes: usize,
    replies: Vec<Box<dyn FnOnce()>>,
}

pub(super) fn batch_of(
    entries: &[(Bytes, Option<Bytes>)],
    time: Timestamp,
    producer: Producer,
) -> Batch {
    let records =
        (0..).zip(entries).map(|(at, (key, it))| Record::new(at, Some(key), it.as_deref()));
    Batch::build(&Vec::from_iter(records), time, Codec::None, producer)
}

impl Round {
    pub fn take_batches(&mut self, time: Timestamp) -> Vec<Batch> {
        let records = std::mem::take(&mut self.records);
        let plain = (!records.is_empty()).then(|| batch_of(&records, time, Producer::NONE));
        plain.into_iter().chain(self.transactional.drain(..)).collect()
    }

    /// To be called once its batches and all earlier ones are durable.
    pub fn release(self) {
        self.replies.into_iter().for_each(|send| send());
    }
}

#[derive(Default)]
pub struct Outbox(VecDeque<Round>);

impl Outbox {
    /// Even a reply that changes nothing waits, since it may tell of what is not yet durable.
    pub fn reply<T: 'static>(&mut self, to: Reply<T>, value: T) {
        self.then(|| drop(to.send(value)));
    }

    /// Runs `act` once all so far is durable, after those of earlier calls. If that fails, it never runs.
    pub fn then(&mut self, act: impl FnOnce() + 'static) {
        self.last().replies.push(Box::new(act));
    }

    pub fn next_round(&mut self) -> Option<Round> {
        self.0.pop_front()
    }

    pub fn is_backed_up(&self) -> bool {
        self.0.len() > 1
    }

    pub(super) fn store(&mut self, key: Bytes, value: Option<Bytes>) {
        if let Some(round) = self.0.back_mut().filter(|round| !round.transactional.is_empty()) {
            // The event under way may have replied already.
            let replies = std::mem::take(&mut round.replies);
            self.0.push_back(Round { replies, ..Round::default() });
        }
        let round = self.last();
        round.bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
        round.records.push((key, value));
    }

    pub(super) fn store_transactional(&mut self, batch: Batch) {
        let round = self.last();
        round.bytes += batch.size();
        round.transactional.push(batch);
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
