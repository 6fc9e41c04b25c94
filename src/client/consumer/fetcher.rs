//! Decides what to ask of each leader, and applies the replies to the cursors and the buffer.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::sleep;

use super::buffer::{Allowance, Buffer};
use super::calls::{Call, Calls, Reply};
use super::cursor::{Cursor, Need};
use super::epochs::ReadEpochs;
use super::selection::{Selection, Start};
use super::survey::{Bounds, Survey, Surveyed};
use super::window::Window;
use crate::base::clock::{Clock, SystemClock};
use crate::base::config::Endpoint;
use crate::base::{Offset, Uuid};
use crate::client::fetch::{batches_of, check_rest, fetch_request};
use crate::client::routes::Routes;
use crate::client::{ClientError, Offsets, Result, RetryPolicy};
use crate::kafka::format::batch::Header;
use crate::kafka::format::record::Record;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::fetch::*;

const MAX_WAIT_MS: i32 = 500;
/// The least that is asked of a partition. It holds any batch under the default
/// `max.message.bytes`.
const MIN_PARTITION_BYTES: i32 = 2 << 20;
/// How often the time of day is read while it is awaited, since it can jump.
const CLOCK_CHECK_MS: i64 = 1000;

pub struct Fetcher {
    pub selection: Selection,
    pub epochs: ReadEpochs,
    routes: Routes,
    /// The id of the topic that the cursors belong to.
    topic_id: Uuid,
    is_topic_missing: bool,
    cursors: BTreeMap<i32, Cursor>,
    /// Whether partitions that the topic gains are read too.
    follows_all: bool,
    calls: Calls,
    buffer: Buffer,
    window: Window,
    /// Counts the partitions' parts of all responses.
    turn: u64,
    /// Whether the clock has reached the selection's `until`.
    is_time_up: bool,
    throttled: Duration,
    notices: Vec<String>,
    /// Whether there is a new notice, or a position has moved without any record.
    has_news: bool,
    /// The error that ends the reading, once the buffer has been visited.
    failure: Option<ClientError>,
}

impl Fetcher {
    pub fn new(routes: Routes, selection: Selection) -> Self {
        Self {
            selection,
            epochs: ReadEpochs::default(),
            topic_id: routes.topic_id,
            is_topic_missing: false,
            routes,
            cursors: BTreeMap::new(),
            follows_all: false,
            calls: Calls::default(),
            buffer: Buffer::new(),
            window: Window::new(),
            turn: 0,
            is_time_up: false,
            throttled: Duration::ZERO,
            notices: Vec::new(),
            has_news: false,
            failure: None,
        }
    }

    pub fn assign_one_or_all(&mut self, partition: Option<i32>) -> Result<()> {
        let indexes: Vec<_> = match partition {
            Some(index) => self.routes.check_partition(index).map(|()| vec![index])?,
            None => (0..self.routes.partition_count()).collect(),
        };
        self.assign(&indexes, &Offsets::new());
        self.follows_all = partition.is_none() && !self.selection.stops_at_end;
        Ok(())
    }

    pub fn assign(&mut self, indexes: &[i32], resume: &Offsets) {
        let cursor = |&index: &i32| match resume.get(&index) {
            Some(&offset) => {
                (index, Cursor::resuming(index, offset, self.epochs.before(index, offset)))
            }
            None => (index, Cursor::new(index)),
        };
        self.cursors = indexes.iter().map(cursor).collect();
        self.calls.cancel();
        self.buffer = Buffer::new();
        self.failure = None;
        self.read_clock();
    }

    pub fn positions(&self) -> Offsets {
        let position = |(&index, cursor): (&i32, &Cursor)| Some((index, cursor.position()?));
        self.cursors.iter().filter_map(position).collect()
    }

    /// Whether some partition has neither found its start nor failed to.
    pub fn is_finding_starts(&self) -> bool {
        let is_untried =
            |cursor: &Cursor| cursor.position().is_none() && cursor.failing_since().is_none();
        !self.has_failed() && self.cursors.values().any(is_untried)
    }

    pub fn has_batches(&self) -> bool {
        self.buffer.next_partition().is_some()
    }

    /// Whether there is nothing left to fetch. A group's member may have no partitions, and then it
    /// waits for a rebalance, unless it has an end.
    pub fn is_finished(&self) -> bool {
        (self.is_bounded() || !self.cursors.is_empty())
            && self.cursors.values().all(Cursor::is_fetched)
    }

    /// Whether no record that is written from now on is wanted.
    fn is_bounded(&self) -> bool {
        self.selection.stops_at_end || self.is_time_up
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn take_failure(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    pub fn throttled(&self) -> Duration {
        self.throttled
    }

    /// Visits buffered records until the allowance is used up.
    pub fn visit(
        &mut self,
        mut allowance: Allowance,
        visit: &mut impl FnMut(i32, &Header, Record<'_>),
    ) -> Result<()> {
        while let Some(index) = self.buffer.next_partition() {
            let cursor = self.cursors.get_mut(&index).expect("a batch has its partition's cursor");
            if !self.buffer.visit_batch(cursor, &self.selection, &mut allowance, visit)? {
                break;
            }
        }
        Ok(())
    }

    /// Starts the calls that are due, and deals with one event. Nothing is lost if the future is
    /// dropped.
    pub async fn work(&mut self) {
        if self.start_calls() {
            return;
        }
        let awaited = self.selection.until_time().filter(|_| !self.is_time_up);
        let wait_ms =
            awaited.map_or(0, |time| time.since(SystemClock.now()).clamp(0, CLOCK_CHECK_MS));
        tokio::select! {
            (indexes, reply) = self.calls.next_reply() => self.handle_reply(&indexes, reply),
            refreshed = self.routes.refreshed() => self.follow_leaders(refreshed),
            () = sleep(Duration::from_millis(wait_ms as u64)), if awaited.is_some() => self.read_clock(),
        }
    }

    fn read_clock(&mut self) {
        self.is_time_up = self.selection.until_time().is_some_and(|time| time <= SystemClock.now());
    }

    /// Starts a call to each idle leader. Returns `true` if it found a partition without a leader,
    /// which is an event in itself.
    fn start_calls(&mut self) -> bool {
        let is_full = self.buffer.bytes() >= self.window.buffer_bytes();
        let mut needs = HashMap::<Endpoint, Vec<(i32, Need)>>::new();
        let mut leaderless = Vec::new();
        for (&index, cursor) in &mut self.cursors {
            if is_full {
                // Time in which nothing is tried does not count towards giving up.
                cursor.forget_failures();
            } else if cursor.is_waiting_for_call() {
                let Some(leader) = self.routes.leader(index) else {
                    leaderless.push(index);
                    continue;
                };
                if !self.calls.is_busy(&leader.endpoint)
                    && let Some(need) = cursor.need(leader.epoch, self.is_time_up)
                {
                    needs.entry(leader.endpoint.clone()).or_default().push((index, need));
                }
            }
        }
        for (leader, mut needs) in needs {
            let is_survey = needs.iter().any(|(_, need)| *need == Need::Survey);
            needs.retain(|(_, need)| (*need == Need::Survey) == is_survey);
            let indexes: Vec<_> = needs.into_iter().map(|(index, _)| index).collect();
            let call = if is_survey { self.survey(&indexes) } else { self.fetch(&indexes) };
            indexes.iter().for_each(|index| self.cursor(*index).begin_call());
            self.calls.start(leader, &self.routes.security, indexes, call);
        }
        for &index in &leaderless {
            self.fail(&[index], ClientError::no_leader(format!("partition {index}")));
        }
        !leaderless.is_empty()
    }

    fn survey(&self, indexes: &[i32]) -> Call {
        let surveyed = |&index: &i32| Surveyed {
            index,
            leader_epoch: self.leader_epoch(index),
            last_epoch: self.cursors[&index].last_epoch(),
        };
        Call::Survey(Survey {
            topic: self.routes.topic.clone(),
            partitions: indexes.iter().map(surveyed).collect(),
            time: if let Start::Time(time) = self.selection.start { Some(time) } else { None },
            is_read_committed: self.selection.is_read_committed,
            is_time_up: self.is_time_up,
        })
    }

    /// A broker returns a batch over the limits only to the first partition that has records. So
    /// those that have waited longest come first, and a busy one cannot starve another.
    fn fetch(&mut self, indexes: &[i32]) -> Call {
        let max_bytes = self.window.next_fetch_bytes(indexes.len());
        let share = (max_bytes / indexes.len() as i32).max(MIN_PARTITION_BYTES);
        let mut indexes = indexes.to_vec();
        if self.selection.is_highest_first {
            indexes.reverse();
        }
        indexes.sort_by_cached_key(|index| self.cursors[index].served_in_turn());
        let offsets = indexes.iter().map(|index| (*index, self.cursors[index].fetch_from()));
        let mut request = FetchRequest {
            max_wait_ms: MAX_WAIT_MS,
            min_bytes: 1,
            max_bytes,
            isolation_level: if self.selection.is_read_committed { READ_COMMITTED } else { 0 },
            ..fetch_request(&self.routes.topic, self.topic_id, offsets, share)
        };
        for partition in &mut request.topics[0].partitions {
            partition.current_leader_epoch = self.leader_epoch(partition.index);
        }
        Call::Fetch(request)
    }

    fn leader_epoch(&self, index: i32) -> i32 {
        self.routes.leader(index).map_or(-1, |leader| leader.epoch)
    }

    fn cursor(&mut self, index: i32) -> &mut Cursor {
        self.cursors.get_mut(&index).expect("only assigned partitions are asked about")
    }

    fn handle_reply(&mut self, indexes: &[i32], reply: Result<Reply>) {
        indexes.iter().for_each(|index| self.cursor(*index).end_call());
        match reply {
            Err(error) => self.fail(indexes, error),
            Ok(Reply::Survey(findings)) => {
                self.window.note_round_trip(findings.round_trip);
                for (index, found) in findings.bounds {
                    if let Err(error) = self.apply_survey(index, found) {
                        self.fail(&[index], error);
                    }
                }
            }
            Ok(Reply::Fetch(response)) => {
                self.throttled += Duration::from_millis(response.throttle_time_ms.max(0) as u64);
                if let Err(error) = ClientError::check(response.error, None, || "a fetch".into()) {
                    return self.fail(indexes, error);
                }
                for answer in response.topics.iter().flat_map(|topic| &topic.partitions) {
                    if indexes.binary_search(&answer.index).is_ok()
                        && let Err(error) = self.apply_fetch(answer)
                    {
                        self.fail(&[answer.index], error);
                    }
                }
            }
        }
    }

    fn apply_survey(&mut self, index: i32, found: Result<Bounds, ErrorCode>) -> Result<()> {
        let subject = format!("partition {index}");
        let bounds = found.map_err(|code| ClientError::Refused { subject, code, message: None })?;
        let selection = self.selection;
        let notice = self.cursor(index).apply(bounds, &selection)?;
        self.notices.extend(notice);
        self.has_news = true;
        Ok(())
    }

    fn apply_fetch(&mut self, answer: &FetchedPartition) -> Result<()> {
        let index = answer.index;
        let cursor = self.cursors.get_mut(&index).expect("the partition was asked about");
        if answer.error == ErrorCode::OFFSET_OUT_OF_RANGE {
            cursor.doubt_position();
        }
        ClientError::check(answer.error, None, || format!("partition {index}"))?;
        cursor.forget_failures();
        self.turn += 1;
        let mut whole_bytes = 0;
        for batch in batches_of(answer) {
            whole_bytes += batch.bytes.len();
            self.epochs.note(index, batch.header.base_offset, batch.header.leader_epoch);
            cursor.note_fetched(&batch.header, self.turn);
            self.buffer.push(index, batch);
        }
        if cursor.is_fetched() {
            return Ok(());
        }
        let offset = cursor.fetch_from();
        if self.selection.is_read_committed
            && cursor.awaits_transaction(answer.last_stable_offset)
            && cursor.first_tells_of_wait()
        {
            self.notify(format!(
                "waiting for the transaction that is open at offset {offset} of partition {index}; --exit-at-end would stop before it"
            ));
        }
        check_rest(answer, whole_bytes, offset)
    }

    /// Retries these partitions if that may help. The consumer gives up only when no partition that
    /// it still reads has worked for as long as the client retries.
    fn fail(&mut self, indexes: &[i32], error: ClientError) {
        if !error.is_retriable() && error.code() != Some(ErrorCode::OFFSET_OUT_OF_RANGE) {
            self.failure.get_or_insert(error);
            return;
        }
        self.routes.mark_stale(error.clone());
        indexes.iter().for_each(|index| self.cursor(*index).note_failure());
        let missing = self.is_topic_missing.then(|| self.routes.topic.clone());
        let error = missing.map_or(error, ClientError::NoTopic);
        let retry = self.routes.retry;
        let since = indexes.iter().filter_map(|index| self.cursors[index].failing_since()).min();
        let Some(since) = since else { return };
        let is_overdue =
            |cursor: &Cursor| cursor.failing_since().is_some_and(|since| !retry.has_time(since));
        if retry.has_time(since) {
            retry.report(since, &error);
        } else if self.cursors.values().all(|cursor| cursor.is_fetched() || is_overdue(cursor)) {
            self.failure.get_or_insert(error);
        } else {
            RetryPolicy { limit: None, ..retry }.report(since, &error);
        }
    }

    fn follow_leaders(&mut self, refreshed: Result<()>) {
        self.cursors.values_mut().for_each(Cursor::resume);
        self.is_topic_missing = matches!(refreshed, Err(ClientError::NoTopic(_)));
        match refreshed {
            Ok(()) => self.follow_topic(),
            // The old leaders are tried again. A deleted topic may come back with new records.
            Err(error) if error.is_retriable() => {}
            Err(_) if self.is_topic_missing && !self.is_bounded() => {}
            Err(error) => _ = self.failure.get_or_insert(error),
        }
    }

    /// Reads new partitions from their start, and so too a topic that was created again.
    fn follow_topic(&mut self) {
        let old_id = std::mem::replace(&mut self.topic_id, self.routes.topic_id);
        let count = self.routes.partition_count();
        if old_id != self.topic_id && ![old_id, self.topic_id].contains(&Uuid::ZERO) {
            let topic = self.routes.topic.clone();
            if self.is_bounded() {
                self.failure.get_or_insert(ClientError::TopicReplaced(topic));
                return;
            }
            self.notify(format!("topic {topic:?} was created again; reading it from its start"));
            let kept =
                self.cursors.keys().copied().filter(|index| !self.follows_all || *index < count);
            let indexes: Vec<_> = kept.collect();
            self.assign(&indexes, &indexes.iter().map(|index| (*index, Offset(0))).collect());
        }
        if self.follows_all && !self.is_bounded() {
            for index in 0..count {
                self.cursors.entry(index).or_insert_with(|| Cursor::resuming(index, Offset(0), -1));
            }
        }
    }

    fn notify(&mut self, notice: String) {
        self.notices.push(notice);
        self.has_news = true;
    }
}
