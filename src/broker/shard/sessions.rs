//! Fetch sessions (KIP-227). A session remembers a consumer's partitions, so that requests and
//! responses list only what has changed. An idle partition is not even read: it rings when it has news.

use std::cell::RefCell;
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
use crate::storage::{ReadySet, Watcher};

const NO_SESSION: i32 = -1;
const NEW_SESSION: i32 = 0;
/// What one partition takes in all, but for its topic's name.
const ENTRY_BYTES: usize = 320;
/// As in Kafka, so that more consumers than there is room for do not keep evicting each other.
const EVICT_AFTER: Duration = Duration::from_secs(120);

/// A shard's. Each connection may have one, and the longest unused comes first.
pub struct Sessions {
    budget: Arc<Budget>,
    resting: RefCell<LinkedHashMap<u64, (Session, Instant)>>,
}

pub struct Session {
    pub id: i32,
    next_epoch: i32,
    uses_topic_ids: bool,
    entries: Slab<Entry>,
    slots: FxHashMap<(TopicKey, i32), usize>,
    /// The slots that the next fetch reads, in order. The others are waiting for their bells.
    due: Vec<usize>,
    pub chime: Arc<ReadySet>,
    charge: Charge,
}

type TopicKey = Rc<(String, Uuid)>;

struct Entry {
    topic: TopicKey,
    asked: FetchPartition,
    is_due: bool,
    bell: Option<Arc<Watcher>>,
    /// The log start, the last stable offset and the high watermark that the consumer has.
    told: Option<[Offset; 3]>,
}

impl Sessions {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, resting: RefCell::default() }
    }

    /// The request's session, if it has one. It is the caller's until [`Self::put_back`].
    pub fn take(
        &self,
        connection: u64,
        request: &FetchRequest,
        uses_topic_ids: bool,
    ) -> Result<Option<Session>, ErrorCode> {
        let mut session = match request.session_epoch {
            NO_SESSION => {
                self.take_if(connection, |it| Ok(it.id == request.session_id))?;
                return Ok(None);
            }
            NEW_SESSION => {
                self.close(connection);
                Session::new(uses_topic_ids, self.budget.charge(0))
            }
            epoch => {
                let is_wanted = |it: &Session| match () {
                    () if it.id != request.session_id => Ok(false),
                    () if it.next_epoch != epoch => Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH),
                    () if it.uses_topic_ids != uses_topic_ids => {
                        Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR)
                    }
                    () => Ok(true),
                };
                self.take_if(connection, is_wanted)?.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?
            }
        };
        match (session.update(request, || self.make_room()), request.session_epoch == NEW_SESSION) {
            (true, false) if session.is_empty() => Ok(None),
            (true, _) => Ok(Some(session)),
            (false, true) => Ok(None),
            // The consumer starts over, and goes without one.
            (false, false) => Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND),
        }
    }

    pub fn put_back(&self, connection: u64, mut session: Session) {
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        self.resting.borrow_mut().insert(connection, (session, Instant::now()));
    }

    pub fn close(&self, connection: u64) {
        self.resting.borrow_mut().remove(&connection);
    }

    fn take_if(
        &self,
        connection: u64,
        is_wanted: impl Fn(&Session) -> Result<bool, ErrorCode>,
    ) -> Result<Option<Session>, ErrorCode> {
        let mut resting = self.resting.borrow_mut();
        let is_wanted = resting.get(&connection).map_or(Ok(false), |(it, _)| is_wanted(it))?;
        Ok(is_wanted.then(|| resting.remove(&connection)).flatten().map(|(session, _)| session))
    }

    fn make_room(&self) -> bool {
        let mut resting = self.resting.borrow_mut();
        while !self.budget.has_room()
            && resting.front().is_some_and(|(_, (_, since))| since.elapsed() >= EVICT_AFTER)
        {
            resting.pop_front();
        }
        self.budget.has_room()
    }
}

impl Session {
    fn new(uses_topic_ids: bool, charge: Charge) -> Self {
        let (entries, slots, due, chime) = Default::default();
        let id = fastrand::i32(1..);
        Self { id, next_epoch: 0, uses_topic_ids, entries, slots, due, chime, charge }
    }

    /// Says whether there was room for what it adds.
    fn update(&mut self, request: &FetchRequest, make_room: impl Fn() -> bool) -> bool {
        for FetchTopic { name, id, partitions } in &request.topics {
            let topic = Rc::new((name.clone(), *id));
            for asked in partitions.iter().cloned() {
                let key = (topic.clone(), asked.index);
                let slot = match self.slots.get(&key) {
                    Some(slot) => *slot,
                    None if !make_room() => return false,
                    None => self.add(key, asked.clone()),
                };
                self.entries[slot].asked = asked;
                self.mark_due(slot);
            }
        }
        for ForgottenTopic { name, id, partitions } in &request.forgotten_topics {
            let topic = Rc::new((name.clone(), *id));
            for slot in partitions.iter().filter_map(|it| self.slots.remove(&(topic.clone(), *it)))
            {
                self.entries.remove(slot);
                // Its slot stays, for the next.
                self.charge.shrink(name.len());
            }
        }
        self.due.retain(|slot| self.entries.contains(*slot));
        true
    }

    fn add(&mut self, key: (TopicKey, i32), asked: FetchPartition) -> usize {
        let (topic, had) = (key.0.clone(), self.entries.capacity());
        let slot =
            self.entries.insert(Entry { topic, asked, is_due: false, bell: None, told: None });
        self.charge.grow(key.0.0.len() + (self.entries.capacity() - had) * ENTRY_BYTES);
        self.slots.insert(key, slot);
        slot
    }

    fn mark_due(&mut self, slot: usize) {
        if let Some(entry) = self.entries.get_mut(slot).filter(|it| !it.is_due) {
            (entry.is_due, entry.bell) = (true, None);
            self.due.push(slot);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// What is to be read now. Gives each partition's slot too, in the same order.
    pub fn due(&mut self) -> (Vec<FetchTopic>, &[usize]) {
        self.chime.take_rung().into_iter().for_each(|slot| self.mark_due(slot));
        let runs = self.due.chunk_by(|a, b| self.entries[*a].topic == self.entries[*b].topic);
        let topic = |slots: &[usize]| {
            let (name, id) = self.entries[slots[0]].topic.as_ref().clone();
            let partitions = slots.iter().map(|it| self.entries[*it].asked.clone()).collect();
            FetchTopic { name, id, partitions }
        };
        (runs.map(topic).collect(), &self.due)
    }

    /// `response` answers what was last [due](Self::due), and is cut down to the news. A partition
    /// that has one of the `bells` is left alone until it rings.
    pub fn conclude(&mut self, response: &mut FetchResponse, bells: Vec<(usize, Arc<Watcher>)>) {
        for (slot, bell) in bells {
            (self.entries[slot].is_due, self.entries[slot].bell) = (false, Some(bell));
        }
        // Those that got records go last, so that a limit on the response starves none.
        let (mut slots, mut served) = (std::mem::take(&mut self.due).into_iter(), Vec::new());
        response.topics.retain_mut(|topic| {
            topic.partitions.retain(|answer| {
                let slot = slots.next().expect("each answer is to one that was due");
                let (entry, has_records) = (&mut self.entries[slot], !answer.records.0.is_empty());
                let line = if has_records { &mut served } else { &mut self.due };
                line.extend(entry.is_due.then_some(slot));
                let bounds =
                    [answer.log_start_offset, answer.last_stable_offset, answer.high_watermark];
                let told = std::mem::replace(
                    &mut entry.told,
                    (!answer.error.is_error()).then_some(bounds),
                );
                has_records || told != Some(bounds) || answer.error.is_error()
            });
            !topic.partitions.is_empty()
        });
        self.due.append(&mut served);
        response.session_id = self.id;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::memory::Memory;

    fn request(session_id: i32, session_epoch: i32, indexes: std::ops::Range<i32>) -> FetchRequest {
        let partitions = indexes.map(|index| FetchPartition { index, ..Default::default() });
        let topics = vec![FetchTopic { partitions: partitions.collect(), ..Default::default() }];
        FetchRequest { session_id, session_epoch, topics, ..Default::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn room_is_made_only_from_sessions_that_have_long_been_unused() {
        let budget = Memory::new(16 * 200 * ENTRY_BYTES).sessions;
        let sessions = Sessions::new(budget.clone());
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
