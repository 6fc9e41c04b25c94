//! A consumer's place in one partition. Nothing here does I/O.
//!
//! ```text
//!  visited  | fetched, and in the buffer | not yet fetched |  not wanted
//!        position                   fetch_from            end
//! ```

use tokio::time::Instant;

use super::selection::{Selection, Start};
use super::survey::Bounds;
use crate::base::Offset;
use crate::client::{ClientError, Result};
use crate::kafka::format::batch::Header;

/// What a partition needs next from its leader.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Survey,
    Fetch,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    InCall,
    AwaitingLeaders,
}

pub struct Cursor {
    index: i32,
    /// The offset to start from instead of the consumer's `Start`.
    resume: Option<Offset>,
    /// This is `None` until the first survey.
    position: Option<Offset>,
    fetch_from: Offset,
    /// This is `None` while the consumer would wait for more records.
    end: Option<Offset>,
    buffered_batches: usize,
    /// The leader epoch of the log just before `fetch_from`, or −1.
    last_epoch: i32,
    /// The leader epoch in which `fetch_from` was last checked against the log.
    surveyed_in: Option<i32>,
    state: State,
    failing_since: Option<Instant>,
    /// The count of fetched partitions when this one last had records.
    served_in_turn: u64,
    has_told_of_wait: bool,
}

impl Cursor {
    pub fn new(index: i32) -> Self {
        Self {
            index,
            resume: None,
            position: None,
            fetch_from: Offset(0),
            end: None,
            buffered_batches: 0,
            last_epoch: -1,
            surveyed_in: None,
            state: State::Idle,
            failing_since: None,
            served_in_turn: 0,
            has_told_of_wait: false,
        }
    }

    /// A cursor that goes on from `offset`. The record before that had `last_epoch`.
    pub fn resuming(index: i32, offset: Offset, last_epoch: i32) -> Self {
        Self { resume: Some(offset), last_epoch, ..Self::new(index) }
    }

    /// The next offset to visit.
    pub fn position(&self) -> Option<Offset> {
        self.position
    }

    pub fn fetch_from(&self) -> Offset {
        self.fetch_from
    }

    /// The offset at which the partition stops, which is the largest if it does not.
    pub fn end(&self) -> Offset {
        self.end.unwrap_or(Offset::MAX)
    }

    pub fn last_epoch(&self) -> i32 {
        self.last_epoch
    }

    pub fn served_in_turn(&self) -> u64 {
        self.served_in_turn
    }

    /// Whether there is nothing left to fetch.
    pub fn is_fetched(&self) -> bool {
        self.fetch_from >= self.end()
    }

    /// Whether the partition could be part of a new call.
    pub fn is_waiting_for_call(&self) -> bool {
        self.state == State::Idle && !self.is_fetched()
    }

    /// A survey may move the position, so it waits until the buffer has nothing of this partition.
    pub fn need(&self, leader_epoch: i32, is_time_up: bool) -> Option<Need> {
        if self.surveyed_in == Some(leader_epoch) && (self.end.is_some() || !is_time_up) {
            return Some(Need::Fetch);
        }
        (self.buffered_batches == 0).then_some(Need::Survey)
    }

    pub fn begin_call(&mut self) {
        self.state = State::InCall;
    }

    pub fn end_call(&mut self) {
        self.state = State::Idle;
    }

    /// Finds the start, or checks that the log still has the position. Returns a notice for the
    /// user if the cursor had to move.
    pub fn apply(&mut self, bounds: Bounds, selection: &Selection) -> Result<Option<String>> {
        let index = self.index;
        let (position, notice) = match (self.position, self.resume) {
            (Some(offset), _) if offset < bounds.first => {
                return Err(ClientError::OffsetDeleted { index, offset });
            }
            (Some(offset), _) => check_kept(index, offset, bounds),
            (None, Some(offset))
                if bounds.epoch_end.is_some_and(|end| end < offset) && offset > bounds.first =>
            {
                check_kept(index, offset, bounds)
            }
            (None, Some(offset)) => {
                let nearest = offset.clamp(bounds.first, bounds.high_watermark);
                let notice =
                    || format!("partition {index} has no offset {offset}; going on from {nearest}");
                (nearest, (nearest != offset).then(notice))
            }
            (None, None) => (self.start_in(bounds, selection.start)?, None),
        };
        if self.position.or(self.resume) != Some(position) || self.last_epoch < 0 {
            self.last_epoch = bounds.leader_epoch;
        }
        self.position = Some(position);
        self.fetch_from = position;
        self.surveyed_in = Some(bounds.leader_epoch);
        self.end = match self.end {
            Some(end) => Some(end.min(bounds.high_watermark)),
            None if selection.stops_at_end => Some(bounds.visible_end),
            // An open transaction may have records in the range of time, so its end is awaited.
            None => bounds.is_time_up.then_some(bounds.high_watermark),
        };
        Ok(notice)
    }

    fn start_in(&self, bounds: Bounds, start: Start) -> Result<Offset> {
        let range = bounds.first..=bounds.high_watermark;
        match start {
            Start::Beginning => Ok(bounds.first),
            Start::End => Ok(bounds.visible_end.max(bounds.first)),
            Start::Time(_) => Ok(bounds.at_time.unwrap_or(bounds.high_watermark)),
            Start::Offset(offset) if range.contains(&offset) => Ok(offset),
            Start::Offset(offset) => {
                Err(ClientError::OutOfRange { index: self.index, offset, range })
            }
        }
    }

    /// Makes the next call a survey, which will tell why the offset is out of range.
    pub fn doubt_position(&mut self) {
        self.surveyed_in = None;
    }

    /// Notes a batch that has gone into the buffer.
    pub fn note_fetched(&mut self, header: &Header, turn: u64) {
        self.buffered_batches += 1;
        self.fetch_from = self.fetch_from.max(header.last_offset().next());
        self.last_epoch = header.leader_epoch;
        self.served_in_turn = turn;
    }

    /// Moves the position forward, but not past the end.
    pub fn advance(&mut self, to: Offset) {
        self.position = self.position.max(Some(to.min(self.end())));
    }

    /// Notes a batch that has left the buffer.
    pub fn note_visited(&mut self, header: &Header) {
        self.buffered_batches -= 1;
        self.advance(header.last_offset().next());
    }

    pub fn end_at(&mut self, offset: Offset) {
        self.end = Some(offset);
    }

    /// Whether the partition cannot reach its end until a transaction is decided.
    pub fn awaits_transaction(&self, last_stable: Offset) -> bool {
        self.end.is_some()
            && !self.is_fetched()
            && (Offset(0)..=self.fetch_from).contains(&last_stable)
    }

    /// Returns `true` the first time, so that the user is told of a transaction once.
    pub fn first_tells_of_wait(&mut self) -> bool {
        !std::mem::replace(&mut self.has_told_of_wait, true)
    }

    /// Keeps the partition out of calls until [`Self::resume`].
    pub fn note_failure(&mut self) {
        self.state = State::AwaitingLeaders;
        self.failing_since.get_or_insert_with(Instant::now);
    }

    pub fn forget_failures(&mut self) {
        self.failing_since = None;
    }

    pub fn failing_since(&self) -> Option<Instant> {
        self.failing_since
    }

    /// Goes on after the leaders have been looked up.
    pub fn resume(&mut self) {
        if self.state == State::AwaitingLeaders {
            self.state = State::Idle;
        }
    }
}

/// Where to go on, given that a partition has been read up to `offset`, and a notice if the log has
/// lost some of that since.
fn check_kept(index: i32, offset: Offset, bounds: Bounds) -> (Offset, Option<String>) {
    let kept =
        offset.min(bounds.high_watermark).min(bounds.epoch_end.unwrap_or(offset)).max(bounds.first);
    let why = "has lost records that were already read, as after a restore or an unclean election";
    let notice = || format!("partition {index} {why}; going back from {offset} to {kept}");
    (kept, (kept < offset).then(notice))
}
