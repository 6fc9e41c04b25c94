//! One partition's batches, from their first record to their acknowledgement. Nothing here does
//! I/O.
//!
//! The broker takes a producer's batches only in the order of their sequence numbers. So when one
//! fails, those behind it fail too, and only the first error counts. The queue waits until all have
//! been answered, deals with that error, and sends again from its front.
//!
//! Kafka remembers only a producer's last batch across a restart, and calls a repeat of an earlier
//! one out of order. A new epoch would write that batch twice. So the queue first sets it aside, and
//! tries the others that are in doubt: the broker knows the last of them that it has.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::pending::{ClosedBatch, Fate, LINE_BYTES, OpenBatch, size_of_record};
use crate::base::Timestamp;
use crate::base::config::Endpoint;
use crate::client::ClientError;
use crate::client::retry::RetryPolicy;
use crate::kafka::format::batch::{HEADER_BYTES, Producer, advance_sequence};
use crate::kafka::format::draft::Draft;
use crate::kafka::format::record::Record;
use crate::kafka::protocol::ErrorCode;

/// A broker can tell repeats of a producer's last five batches only.
pub const MAX_IN_FLIGHT: usize = 5;
/// A broker that does not know a producer takes any sequence number, so it could refuse one batch
/// and take the next. Batches overlap only while an acknowledgement this recent shows that it does.
const KNOWN_FOR: Duration = Duration::from_secs(10);

/// What every partition's batches must keep to.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The size of a batch of several records, before compression.
    pub batch_bytes: usize,
    /// No line from this one on is sent, unless it has been sent before.
    pub stop_line: u64,
    pub retry: RetryPolicy,
}

/// The broker's answer to one batch, or the failure of its connection.
pub enum Answer {
    /// `append_time` is the response's, which is negative if the broker gave none.
    Written {
        append_time: Timestamp,
    },
    Failed {
        error: ClientError,
        fate: Fate,
    },
}

/// What the producer must do about a batch that failed.
pub enum Setback {
    /// Look up the leaders, and then call [`Queue::resume`].
    Retry(ClientError),
    /// As `Retry`. The broker has lost track of this producer, which starts a new epoch.
    NewEpoch(ClientError),
    /// Nothing. The batch has been split, to find the record that the broker refuses.
    Split,
    /// Keep batches to this size, as the pieces of the one that was too large do.
    Shrink { batch_bytes: usize },
    /// Stop. Neither this line nor any behind it in the queue will be sent again.
    GiveUp { line: u64, error: ClientError },
}

#[derive(PartialEq)]
enum State {
    Ready,
    AwaitingLeaders,
    GivenUp,
}

/// The batches at the front of the queue that have been sent.
struct Flight {
    leader: Endpoint,
    sent: usize,
    /// How many of them have been answered. The first of those failed, or it would have left.
    answered: usize,
    first_error: Option<ClientError>,
}

pub struct Queue {
    /// The oldest comes first.
    closed: VecDeque<ClosedBatch>,
    closed_bytes: usize,
    /// Batches in doubt that come before those, and are written if the first of those is.
    set_aside: Vec<ClosedBatch>,
    open: Option<OpenBatch>,
    /// The size of the last batch, from which the next one's is guessed.
    last_batch_bytes: usize,
    /// The id, the epoch and the sequence number for the first closed batch.
    producer: Producer,
    state: State,
    flight: Option<Flight>,
    failing_since: Option<Instant>,
    acknowledged_at: Option<Instant>,
    /// The last line that has been acknowledged, or 0.
    last_written: u64,
}

impl Queue {
    pub fn new(producer: Producer) -> Self {
        Self {
            closed: VecDeque::new(),
            closed_bytes: 0,
            set_aside: Vec::new(),
            open: None,
            last_batch_bytes: 0,
            producer,
            state: State::Ready,
            flight: None,
            failing_since: None,
            acknowledged_at: None,
            last_written: 0,
        }
    }

    /// Whether there is an open batch with room for `record`.
    #[inline]
    pub fn has_room_for(&self, record: &Record<'_>, limits: Limits) -> bool {
        let size = size_of_record(record);
        self.open.as_ref().is_some_and(|open| open.size() + size <= limits.batch_bytes)
    }

    #[inline]
    pub fn push(&mut self, line: u64, timestamp: Timestamp, record: Record<'_>, limits: Limits) {
        if !self.has_room_for(&record, limits) {
            self.close();
        }
        let open = self.open.get_or_insert_with(|| {
            let guess = (self.last_batch_bytes * 5 / 4).min(limits.batch_bytes);
            OpenBatch::with_capacity(guess.max(HEADER_BYTES + size_of_record(&record)))
        });
        open.push(line, timestamp, record);
    }

    /// Ends the open batch, if there is one.
    pub fn close(&mut self) {
        if let Some(open) = self.open.take() {
            self.last_batch_bytes = open.size();
            self.insert(self.closed.len(), open.close());
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let open = self.open.as_ref().map(|open| open.size() + LINE_BYTES * open.lines.len());
        self.closed_bytes + open.unwrap_or(0)
    }

    pub fn is_failing(&self) -> bool {
        self.failing_since.is_some()
    }

    pub fn last_written(&self) -> u64 {
        self.last_written
    }

    /// The closed batches that have not left the queue.
    pub fn batches(&self) -> impl Iterator<Item = &ClosedBatch> {
        self.closed.iter()
    }

    /// Whether there is nothing more to send, and nothing to wait for.
    pub fn is_settled(&self, limits: Limits) -> bool {
        self.state == State::GivenUp || (self.flight.is_none() && self.peek(0, limits).is_none())
    }

    /// The first line and the size of the batch that may be sent now. `leader` is where it would
    /// go, if the partition has one.
    pub fn next(&self, leader: Option<&Endpoint>, limits: Limits) -> Option<(u64, usize)> {
        let is_known = || self.acknowledged_at.is_some_and(|time| time.elapsed() < KNOWN_FOR);
        let may_follow = |flight: &Flight| {
            flight.answered == 0
                && flight.sent < MAX_IN_FLIGHT
                && Some(&flight.leader) == leader
                && is_known()
        };
        let may_send = self.state == State::Ready && self.flight.as_ref().is_none_or(may_follow);
        may_send.then(|| self.peek(self.sent(), limits)).flatten()
    }

    /// Puts the batch that [`Self::next`] described in flight.
    pub fn send(&mut self, leader: &Endpoint, limits: Limits) -> &mut Draft {
        let at = self.sent();
        if at == self.closed.len() {
            self.close();
        }
        let batch = &self.closed[at];
        let is_over =
            batch.draft.size() > limits.batch_bytes || batch.last_line() >= limits.stop_line;
        if is_over && batch.fate == Fate::Unwritten && batch.lines.len() > 1 {
            self.split(at, limits);
        }
        let start = || Flight { leader: leader.clone(), sent: 0, answered: 0, first_error: None };
        self.flight.get_or_insert_with(start).sent += 1;

        let ahead: usize = self.closed.range(..at).map(|batch| batch.lines.len()).sum();
        let base_sequence = advance_sequence(self.producer.base_sequence, ahead as i32);
        let draft = &mut self.closed[at].draft;
        draft.set_producer(Producer { base_sequence, ..self.producer });
        draft
    }

    /// The oldest batch that awaits an answer. There must be one.
    pub fn awaited(&self) -> &ClosedBatch {
        &self.closed[self.flight.as_ref().map_or(0, |flight| flight.answered)]
    }

    /// Takes the answer to the oldest batch that awaits one.
    pub fn answer(&mut self, answer: Answer, limits: Limits) -> Option<Setback> {
        let mut flight = self.flight.take().expect("only a batch in flight is answered");
        let batch = &mut self.closed[flight.answered];
        match answer {
            Answer::Failed { error, fate } if batch.fate != Fate::Written => {
                batch.fate = batch.fate.max(fate);
                flight.first_error.get_or_insert(error);
            }
            _ => {
                batch.fate = Fate::Written;
                self.last_written = self.last_written.max(batch.last_line());
            }
        }
        if flight.first_error.is_some() {
            flight.answered += 1;
        } else {
            flight.sent -= 1;
            self.drop_first();
            self.acknowledged_at = Some(Instant::now());
        }
        if flight.answered < flight.sent {
            self.flight = Some(flight);
            return None;
        }
        self.drop_written();
        flight.first_error.map(|error| self.fail(error, limits))
    }

    /// Decides what becomes of the first batch, which has failed. Nothing may be in flight.
    pub fn fail(&mut self, error: ClientError, limits: Limits) -> Setback {
        use ErrorCode as E;
        if self.closed.is_empty() {
            self.close();
        }
        self.acknowledged_at = None;
        let batch = &self.closed[0];
        let code = error.code().unwrap_or_default();
        let is_too_large = matches!(code, E::MESSAGE_TOO_LARGE | E::RECORD_LIST_TOO_LARGE);
        let blames_a_record = matches!(code, E::INVALID_RECORD | E::INVALID_TIMESTAMP);
        if (is_too_large || blames_a_record) && batch.lines.len() > 1 {
            let batch_bytes = batch.draft.size() / 2;
            self.split(0, Limits { batch_bytes, ..limits });
            return if is_too_large { Setback::Shrink { batch_bytes } } else { Setback::Split };
        }

        let failing_since = *self.failing_since.get_or_insert_with(Instant::now);
        let has_time = limits.retry.has_time(failing_since);
        self.state = State::AwaitingLeaders;
        let may_be_old_repeat = code == E::OUT_OF_ORDER_SEQUENCE_NUMBER
            && batch.fate == Fate::InDoubt
            && self.closed.get(1).is_some_and(|next| next.fate != Fate::Unwritten);
        if may_be_old_repeat {
            let batch = self.pass_first();
            self.set_aside.push(batch);
            self.drop_written();
            return Setback::Retry(error);
        }
        if has_time && error.is_retriable() {
            limits.retry.report(failing_since, &error);
            return Setback::Retry(error);
        }

        while let Some(batch) = self.set_aside.pop() {
            self.insert(0, batch);
        }
        let is_forgotten = matches!(code, E::OUT_OF_ORDER_SEQUENCE_NUMBER | E::UNKNOWN_PRODUCER_ID);
        let is_overtaken = self.closed.iter().any(|batch| batch.fate == Fate::Written);
        if has_time && is_forgotten && !is_overtaken && self.producer.epoch < i16::MAX {
            // As in Java's producer, the next epoch counts from sequence number 0.
            let epoch = self.producer.epoch + 1;
            self.producer = Producer { epoch, base_sequence: 0, ..self.producer };
            return Setback::NewEpoch(error);
        }
        self.state = State::GivenUp;
        Setback::GiveUp { line: self.closed[0].first_line(), error }
    }

    /// Goes on after the leaders have been looked up.
    pub fn resume(&mut self) {
        if self.state == State::AwaitingLeaders {
            self.state = State::Ready;
        }
    }

    /// Drops the first batches if they were acknowledged while an earlier one was in doubt. Nothing
    /// may be in flight.
    fn drop_written(&mut self) {
        while self.closed.front().is_some_and(|batch| batch.fate == Fate::Written) {
            self.drop_first();
        }
    }

    /// Drops the first batch, which has been written.
    fn drop_first(&mut self) {
        self.pass_first();
        self.set_aside.clear();
        self.failing_since = None;
    }

    /// Takes out the first batch, and moves on to the sequence number of the next.
    fn pass_first(&mut self) -> ClosedBatch {
        let batch = self.remove(0);
        let records = batch.lines.len() as i32;
        self.producer.base_sequence = advance_sequence(self.producer.base_sequence, records);
        batch
    }

    fn sent(&self) -> usize {
        self.flight.as_ref().map_or(0, |flight| flight.sent)
    }

    /// The first line and the size of the batch at this place, if it is to be sent at all.
    fn peek(&self, at: usize, limits: Limits) -> Option<(u64, usize)> {
        let (line, size, fate) = match self.closed.get(at) {
            Some(batch) => (batch.first_line(), batch.draft.size(), batch.fate),
            None => self.open.as_ref().map(|open| (open.lines[0], open.size(), Fate::Unwritten))?,
        };
        (line < limits.stop_line || fate != Fate::Unwritten).then_some((line, size))
    }

    /// The pieces take the same sequence numbers as the whole, so later batches keep theirs.
    fn split(&mut self, at: usize, limits: Limits) {
        let pieces = self.remove(at).split(limits.batch_bytes, limits.stop_line);
        pieces.into_iter().rev().for_each(|piece| self.insert(at, piece));
    }

    fn insert(&mut self, at: usize, batch: ClosedBatch) {
        self.closed_bytes += batch.memory_bytes();
        self.closed.insert(at, batch);
    }

    fn remove(&mut self, at: usize) -> ClosedBatch {
        let batch = self.closed.remove(at).expect("the queue has such a batch");
        self.closed_bytes -= batch.memory_bytes();
        batch
    }
}
