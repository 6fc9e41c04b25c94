//! Fetch sessions (KIP-227). A session remembers a consumer's partitions, so that requests and
//! responses list only what has changed.
//!
//! Each partition of a session is either *due*, and read by the next fetch, or *idle*. An idle
//! partition is skipped until an append marks it ready or the consumer names it, so a fetch costs
//! only what its active partitions do. If far more are due than a response can hold, a fetch reads
//! only those whose turn is near.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hashlink::LinkedHashMap;
use rustc_hash::FxHashMap;
use slab::Slab;
use tokio::time::Instant;

use crate::base::memory::{Budget, Charge};
use crate::base::{Offset, Uuid};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::fetch::*;
use crate::storage::{ReadySet, Subscription};

/// The session epoch that asks for no session, and closes the one that the request names.
const NO_SESSION: i32 = -1;
/// The session epoch that asks for a new session.
const NEW_SESSION: i32 = 0;
/// The memory that one partition of a session takes, apart from its topic's name.
const ENTRY_BYTES: usize = 320;
/// Only a session that has been unused for this long is evicted. As in Kafka, this keeps consumers
/// from evicting each other in turn when there is not room for them all.
const EVICT_AFTER: Duration = Duration::from_secs(120);

/// How often a shard logs that it has no room for sessions.
const WARN_EVERY: Duration = Duration::from_secs(600);
/// A fetch always reads this many of the partitions that are due.
const MIN_REACH: usize = 1024;

/// The fetch sessions of one shard's connections. A connection has at most one.
pub struct FetchSessions {
    budget: Arc<Budget>,
    /// The sessions that no fetch is using, by connection id, with the time of their last use. The
    /// least recently used comes first.
    unused: RefCell<LinkedHashMap<u64, (FetchSession, Instant)>>,
    last_warning: Cell<Option<Instant>>,
}

pub struct FetchSession {
    id: i32,
    next_epoch: i32,
    uses_topic_ids: bool,
    /// The session's partitions. A partition's key in here is its *slot*.
    entries: Slab<Entry>,
    slots: FxHashMap<(TopicKey, i32), usize>,
    /// The slots that are due, in the order in which they are read.
    due: Vec<usize>,
    /// How many of those the next fetch reads. It has no limit unless the last response was full.
    reach: usize,
    ready_set: Arc<ReadySet>,
    charge: Charge,
}

/// A topic's name and id. A request has only one of the two, and the other is empty.
type TopicKey = Rc<(String, Uuid)>;

struct Entry {
    topic: TopicKey,
    /// What the consumer last asked of the partition.
    asked: FetchPartition,
    /// The subscription that will mark an idle partition ready. It is `None` while the partition is
    /// due.
    idle: Option<Arc<Subscription>>,
    /// The log start, the last stable offset and the high watermark that the consumer was last
    /// sent.
    sent_bounds: Option<[Offset; 3]>,
}

impl FetchSessions {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, unused: RefCell::default(), last_warning: Cell::new(None) }
    }

    /// Opens or finds the request's session, and applies the request's changes to it. The session
    /// is the caller's until [`Self::put_back`]. `None` means that the fetch goes without one.
    pub fn take(
        &self,
        connection: u64,
        request: &FetchRequest,
        uses_topic_ids: bool,
    ) -> Result<Option<FetchSession>, ErrorCode> {
        if request.session_epoch == NEW_SESSION {
            self.close(connection);
            let mut session = FetchSession::new(uses_topic_ids, self.budget.charge(0));
            return Ok(self.update(&mut session, request).then_some(session));
        }
        let mut unused = self.unused.borrow_mut();
        let named = unused.get(&connection).filter(|(session, _)| session.id == request.session_id);
        if request.session_epoch == NO_SESSION {
            if named.is_some() {
                unused.remove(&connection);
            }
            return Ok(None);
        }
        let (session, _) = named.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        if session.next_epoch != request.session_epoch {
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        } else if session.uses_topic_ids != uses_topic_ids {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        let (mut session, _) = unused.remove(&connection).expect("it was found above");
        drop(unused);
        if !self.update(&mut session, request) {
            // The consumer starts over, and then goes without a session.
            return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
        }
        Ok((!session.is_empty()).then_some(session))
    }

    pub fn put_back(&self, connection: u64, mut session: FetchSession) {
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        self.unused.borrow_mut().insert(connection, (session, Instant::now()));
        // The limit falls when others need the memory.
        self.make_room();
    }

    pub fn close(&self, connection: u64) {
        self.unused.borrow_mut().remove(&connection);
    }

    /// Applies the request's changes. Returns `false` if there is no room for them.
    fn update(&self, session: &mut FetchSession, request: &FetchRequest) -> bool {
        let fits = session.update(request, || self.make_room());
        if !fits && self.last_warning.get().is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.last_warning.set(Some(Instant::now()));
            tracing::warn!(
                "there is no memory for more fetch sessions, so some consumers list all their \
                 partitions in each fetch, which costs CPU. Raise sapwood.memory.bytes"
            );
        }
        fits
    }

    /// Evicts old sessions if the budget is spent, and returns whether it has room now.
    fn make_room(&self) -> bool {
        let mut unused = self.unused.borrow_mut();
        while !self.budget.has_room()
            && unused.front().is_some_and(|(_, (_, since))| since.elapsed() >= EVICT_AFTER)
        {
            unused.pop_front();
        }
        self.budget.has_room()
    }
}

impl FetchSession {
    fn new(uses_topic_ids: bool, charge: Charge) -> Self {
        let (entries, slots, due, ready_set) = Default::default();
        let id = fastrand::i32(1..);
        let reach = usize::MAX;
        Self { id, next_epoch: 0, uses_topic_ids, entries, slots, due, reach, ready_set, charge }
    }

    /// Adds, changes and forgets partitions as the request says. Returns `false` if there is no
    /// room for those that it adds.
    fn update(&mut self, request: &FetchRequest, make_room: impl Fn() -> bool) -> bool {
        for FetchTopic { name, id, partitions } in &request.topics {
            let topic = Rc::new((name.clone(), *id));
            for asked in partitions.iter().cloned() {
                if let Some(&slot) = self.slots.get(&(topic.clone(), asked.index)) {
                    self.entries[slot].asked = asked;
                    self.mark_due(slot);
                } else if self.entries.len() < self.entries.capacity() || make_room() {
                    self.add(topic.clone(), asked);
                } else {
                    return false;
                }
            }
        }
        for ForgottenTopic { name, id, partitions } in &request.forgotten_topics {
            let topic = Rc::new((name.clone(), *id));
            for &index in partitions {
                if let Some(slot) = self.slots.remove(&(topic.clone(), index)) {
                    self.entries.remove(slot);
                    // The slab keeps the entry's memory for the next partition.
                    self.charge.shrink(name.len());
                }
            }
        }
        if !request.forgotten_topics.is_empty() {
            self.due.retain(|slot| self.entries.contains(*slot));
        }
        true
    }

    fn add(&mut self, topic: TopicKey, asked: FetchPartition) {
        let key = (topic.clone(), asked.index);
        let name_bytes = topic.0.len();
        let old_capacity = self.entries.capacity();
        let entry = Entry { topic, asked, idle: None, sent_bounds: None };
        let slot = self.entries.insert(entry);
        self.charge.grow(name_bytes + (self.entries.capacity() - old_capacity) * ENTRY_BYTES);
        self.slots.insert(key, slot);
        self.due.push(slot);
    }

    /// The slot may be vacant, since a partition can be forgotten after it was listed as ready.
    fn mark_due(&mut self, slot: usize) {
        if self.entries.get_mut(slot).and_then(|entry| entry.idle.take()).is_some() {
            self.due.push(slot);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn ready_set(&self) -> Arc<ReadySet> {
        self.ready_set.clone()
    }

    /// Makes the `ready_slots` due, after those that already are. Returns the partitions that
    /// the fetch is to read, in the form of a request.
    pub fn due_topics(&mut self, ready_slots: Vec<usize>) -> Vec<FetchTopic> {
        ready_slots.into_iter().for_each(|slot| self.mark_due(slot));
        let runs =
            self.due_slots().chunk_by(|a, b| self.entries[*a].topic == self.entries[*b].topic);
        let topic = |slots: &[usize]| {
            let (name, id) = self.entries[slots[0]].topic.as_ref().clone();
            let partitions = slots.iter().map(|slot| self.entries[*slot].asked.clone()).collect();
            FetchTopic { name, id, partitions }
        };
        runs.map(topic).collect()
    }

    /// The slot of each partition of [`Self::due_topics`], in the same order.
    pub fn due_slots(&self) -> &[usize] {
        &self.due[..self.due.len().min(self.reach)]
    }

    /// Whether [`Self::due_topics`] has left out some that are due. The fetch must then not wait.
    pub fn has_left_out(&self) -> bool {
        self.due.len() > self.reach
    }

    pub fn leave_out_none(&mut self) {
        self.reach = usize::MAX;
    }

    /// Takes a subscription from a fetch's last round. If it has a slot, that partition becomes
    /// idle.
    pub fn keep_subscription(&mut self, subscription: Arc<Subscription>) {
        if let Some(slot) = subscription.slot() {
            self.entries[slot].idle = Some(subscription);
        }
    }

    /// Cuts `response`, which answers the last [`Self::due_topics`], down to what the consumer does
    /// not know yet, and works out what is due next.
    pub fn finish_fetch(&mut self, response: &mut FetchResponse) {
        let mut slots = std::mem::take(&mut self.due).into_iter();
        // Partitions that got records or an error go last, so that a limit on the response starves
        // none.
        let mut served = Vec::new();
        response.topics.retain_mut(|topic| {
            topic.partitions.retain(|answer| {
                let slot = slots.next().expect("each answer is for a partition that was due");
                let entry = &mut self.entries[slot];
                let has_records = !answer.records.0.is_empty();
                if entry.idle.is_none() {
                    let is_served = has_records || answer.error.is_error();
                    let queue = if is_served { &mut served } else { &mut self.due };
                    queue.push(slot);
                }
                let bounds =
                    [answer.log_start_offset, answer.last_stable_offset, answer.high_watermark];
                let has_changed = entry.sent_bounds != Some(bounds);
                entry.sent_bounds = (!answer.error.is_error()).then_some(bounds);
                has_records || has_changed || answer.error.is_error()
            });
            !topic.partitions.is_empty()
        });
        let was_full = !self.due.is_empty() && !served.is_empty();
        self.reach = if was_full { MIN_REACH.max(2 * served.len()) } else { usize::MAX };
        self.due.extend(slots.chain(served));
        response.session_id = self.id;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::memory::Memory;
    use crate::kafka::protocol::Records;

    fn request(session_id: i32, session_epoch: i32, indexes: std::ops::Range<i32>) -> FetchRequest {
        let partitions = indexes.map(|index| FetchPartition { index, ..Default::default() });
        let topics = vec![FetchTopic { partitions: partitions.collect(), ..Default::default() }];
        FetchRequest { session_id, session_epoch, topics, ..Default::default() }
    }

    /// Serves the first `count` partitions that are due. Returns how many the fetch has read, and the
    /// indexes of those that it has served.
    fn serve(session: &mut FetchSession, count: usize) -> (usize, Vec<i32>) {
        let due = session.due_topics(Vec::new()).remove(0).partitions;
        let answer = |(at, asked): (usize, &FetchPartition)| {
            let records = Records(Vec::from_iter((at < count).then(|| "batch".into())));
            FetchedPartition { index: asked.index, records, ..Default::default() }
        };
        let partitions = due.iter().enumerate().map(answer).collect();
        let topics = vec![FetchedTopic { partitions, ..Default::default() }];
        session.finish_fetch(&mut FetchResponse { topics, ..Default::default() });
        (due.len(), due.iter().take(count).map(|asked| asked.index).collect())
    }

    #[test]
    fn full_responses_cost_the_same_however_many_partitions_are_due_and_each_gets_its_turn() {
        let sessions = FetchSessions::new(Memory::new(1 << 30).sessions);
        let mut session = sessions.take(1, &request(0, 0, 0..100_000), true).unwrap().unwrap();
        let (read, mut served) = serve(&mut session, 500);
        assert_eq!(read, 100_000);
        for _ in 0..200 {
            let (read, more) = serve(&mut session, 500);
            assert_eq!(read, MIN_REACH);
            served.extend(more);
        }
        assert!(served.into_iter().eq((0..100_000).chain(0..500)));
        // The response had room for all that were read, so the next fetch goes further.
        serve(&mut session, MIN_REACH);
        assert!(!session.has_left_out());
    }

    #[tokio::test(start_paused = true)]
    async fn room_is_made_only_from_sessions_that_have_long_been_unused() {
        let budget = Memory::new(16 * 200 * ENTRY_BYTES).sessions;
        let sessions = FetchSessions::new(budget.clone());
        let open = |connection| {
            let session = sessions.take(connection, &request(0, 0, 0..100), true).unwrap()?;
            let id = session.id;
            sessions.put_back(connection, session);
            Some(id)
        };
        let first = open(1).unwrap();
        assert_eq!(open(2), None);
        tokio::time::sleep(EVICT_AFTER).await;
        let second = open(2).unwrap();
        let refusal = |connection, request| sessions.take(connection, &request, true).err();
        let not_found = Some(ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
        assert_eq!(refusal(1, request(first, 1, 0..0)), not_found);
        assert_eq!(refusal(2, request(second, 1, 0..1000)), not_found);
        assert_eq!(budget.used(), 0);
    }
}
