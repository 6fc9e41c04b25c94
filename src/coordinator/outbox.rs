//! What a coordinator leaves for its driver: records to store, and the replies that wait for them.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::sync::oneshot;

use crate::base::Timestamp;
use crate::kafka::format::batch::{Batch, Producer};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::record::Record;

/// A write takes the records of no further events once it has this many bytes.
const FULL_BYTES: usize = 256 << 10;

/// Where an answer goes. Dropping it tells the client that the coordinator is not available.
pub type Reply<T> = oneshot::Sender<T>;
/// A record's key and value. A value of `None` deletes the key.
pub type KeyValue = (Bytes, Option<Bytes>);

/// What goes to the disk at one time, and what is to be done once it is there.
#[derive(Default)]
pub struct PendingWrite {
    /// These form one batch, so they are stored together or not at all.
    records: Vec<KeyValue>,
    /// Markers and transactions' offsets. They follow `records`, and each is sound on its own.
    transactional: Vec<Batch>,
    bytes: usize,
    on_durable: Vec<Box<dyn FnOnce()>>,
}

pub(super) fn batch_of(entries: &[KeyValue], time: Timestamp, producer: Producer) -> Batch {
    let records = (0..).zip(entries);
    let records = records.map(|(at, (key, value))| Record::new(at, Some(key), value.as_deref()));
    Batch::build(&Vec::from_iter(records), time, Codec::None, producer)
}

impl PendingWrite {
    pub fn take_batches(&mut self, time: Timestamp) -> Vec<Batch> {
        let records = std::mem::take(&mut self.records);
        let plain = (!records.is_empty()).then(|| batch_of(&records, time, Producer::NONE));
        plain.into_iter().chain(self.transactional.drain(..)).collect()
    }

    /// Sends the replies. Call it once this write's batches and all earlier ones are durable.
    pub fn complete(self) {
        assert!(self.records.is_empty() && self.transactional.is_empty(), "nothing was appended");
        self.on_durable.into_iter().for_each(|action| action());
    }
}

/// The writes that have not been started, oldest first.
#[derive(Default)]
pub struct Outbox(VecDeque<PendingWrite>);

impl Outbox {
    /// Queues a reply. Even one that changes nothing waits, since it may reveal what is not yet
    /// durable.
    pub fn reply<T: 'static>(&mut self, to: Reply<T>, value: T) {
        self.when_durable(|| drop(to.send(value)));
    }

    /// Runs `action` once everything stored so far is durable, after the actions of earlier calls.
    /// If the append fails, it never runs.
    pub fn when_durable(&mut self, action: impl FnOnce() + 'static) {
        self.last().on_durable.push(Box::new(action));
    }

    pub fn next_write(&mut self) -> Option<PendingWrite> {
        self.0.pop_front()
    }

    /// Whether more than one write is waiting, so that the driver should take no more requests.
    pub fn is_backed_up(&self) -> bool {
        self.0.len() > 1
    }

    pub(super) fn store(&mut self, key: Bytes, value: Option<Bytes>) {
        // To follow a transactional batch in the log, the record needs a new write. The replies
        // move to it, since the event under way may have queued its reply already.
        if !self.last().transactional.is_empty() {
            let on_durable = std::mem::take(&mut self.last().on_durable);
            self.0.push_back(PendingWrite { on_durable, ..PendingWrite::default() });
        }
        let write = self.last();
        write.bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
        write.records.push((key, value));
    }

    pub(super) fn store_transactional(&mut self, batch: Batch) {
        self.last().bytes += batch.size();
        self.last().transactional.push(batch);
    }

    /// Marks a place where the records may be split into two writes, so a crash may fall between
    /// them.
    pub(super) fn allow_split(&mut self) {
        if self.0.back().is_some_and(|write| write.bytes >= FULL_BYTES) {
            self.0.push_back(PendingWrite::default());
        }
    }

    fn last(&mut self) -> &mut PendingWrite {
        if self.0.is_empty() {
            self.0.push_back(PendingWrite::default());
        }
        self.0.back_mut().expect("there is one now")
    }
}
