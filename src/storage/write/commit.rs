//! Group commit: making what has been appended durable.
//!
//! There is no timer. Whatever has arrived is committed as soon as a write can start, so batches
//! that arrive during one write share the next. A partition's commit takes one of two paths:
//!
//! - Under 128 KiB, it is an entry in a journal frame, which it shares with other partitions.
//! - From 128 KiB, it is a *direct commit*: the segment itself is written and synced. Copying that
//!   much to the journal too would halve the disk's rate.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::tail_cache::TailCache;
use crate::base::{Offset, Position, Timestamp};
use crate::disk::DiskError;
use crate::storage::StoreEnv;
use crate::storage::checkpoint::Checkpointer;
use crate::storage::journal::{
    Confirmation, Confirmed, DATE_EVERY_MS, ENTRY_HEADER_BYTES, FrameBuilder, Journal,
    MAX_ENTRY_BYTES, Room,
};
use crate::storage::log::Span;
use crate::storage::partition::{Files, Partition, PartitionTable, Writer};
use crate::storage::read::ReadThrottle;

const FRAMES_IN_FLIGHT: usize = 3;

/// The commit of one partition's latest batches.
struct Commit {
    partition: Rc<Partition>,
    span: Span,
    time: Timestamp,
    /// Whether a journal entry carries the batches. If not, an entry at most records their time, and
    /// a direct commit follows it.
    is_journaled: bool,
}

impl Commit {
    /// Plans the commit of all the partition's batches that no commit has taken.
    fn of(partition: Rc<Partition>, time: Timestamp) -> Self {
        let span = partition.log().unsubmitted();
        let is_journaled =
            span.bytes() < MAX_ENTRY_BYTES && partition.log().tail().holds(span.from.position);
        Self { partition, span, time, is_journaled }
    }

    /// A segment has no record of when its batches were appended. So a direct commit gets an entry
    /// without batches if it is the segment's first, or the last entry is a second old.
    fn needs_entry(&self) -> bool {
        let since_dated = self.time.since(self.partition.log().marks().last_dated());
        let needs_date = self.span.from.position == Position::START
            || !(0..DATE_EVERY_MS).contains(&since_dated);
        self.span.bytes() > 0 && (self.is_journaled || needs_date)
    }

    fn journaled_bytes(&self) -> usize {
        if self.is_journaled { self.span.bytes() } else { 0 }
    }

    fn entry_bytes(&self) -> usize {
        ENTRY_HEADER_BYTES + self.journaled_bytes()
    }
}

pub struct Committer {
    env: Rc<StoreEnv>,
    journal: Rc<Journal>,
    files: Rc<Files>,
    tails: Rc<TailCache>,
    checkpointer: Rc<Checkpointer>,
    read_throttle: Rc<ReadThrottle>,
    /// The partitions with batches that no commit has taken, in the order of their first.
    queue: RefCell<VecDeque<Rc<Partition>>>,
    /// A confirmation that waits for its frame.
    confirmation: RefCell<Option<Confirmation>>,
    has_work: Notify,
}

impl Committer {
    pub fn new(
        env: Rc<StoreEnv>,
        journal: Rc<Journal>,
        files: Rc<Files>,
        tails: Rc<TailCache>,
        checkpointer: Rc<Checkpointer>,
        read_throttle: Rc<ReadThrottle>,
    ) -> Self {
        let (queue, confirmation, has_work) = Default::default();
        Self {
            env,
            journal,
            files,
            tails,
            checkpointer,
            read_throttle,
            queue,
            confirmation,
            has_work,
        }
    }

    /// Has the batch at `offset`, which has just been appended, committed and then checkpointed.
    pub(super) fn enqueue(&self, partition: &Rc<Partition>, offset: Offset) {
        self.checkpointer.mark_dirty(partition);
        // If an earlier batch is still unsubmitted, the partition is in the queue already.
        if partition.log().marks().submitted().offset == offset {
            self.queue.borrow_mut().push_back(partition.clone());
            self.has_work.notify_one();
        }
    }

    /// The task that writes frames. It finishes them in order, whichever write completes first.
    pub async fn run(self: Rc<Self>) {
        let mut in_flight = FuturesOrdered::new();
        loop {
            while in_flight.len() < FRAMES_IN_FLIGHT
                && let Some((commits, frame)) = self.next_frame()
            {
                let writing = self.journal.write(frame);
                in_flight.push_back(async { (commits, writing.await) });
            }
            tokio::select! {
                biased;
                Some((commits, written)) = in_flight.next() => self.finish_frame(commits, written),
                () = self.has_work.notified() => {}
                () = self.journal.files.room_changed() => {}
            }
        }
    }

    /// Starts the direct commits that are due, and gives the frame for the others, if there are any.
    fn next_frame(&self) -> Option<(Vec<Commit>, FrameBuilder)> {
        if !self.queue.borrow().is_empty() {
            self.read_throttle.note_commit();
        } else if self.confirmation.borrow().is_none() {
            return None;
        }
        let room = self.journal.files.room();
        self.checkpointer.wake_if_due();
        let room = match room {
            Room::Bytes(bytes) => Some(bytes),
            Room::Coming => return None,
            Room::None => None,
        };
        let now = self.env.date();
        if let Some(room) = room
            && let Some(mut confirmation) = self.confirmation.take()
        {
            self.confirmation.replace(confirmation.split_off(room));
            return Some((Vec::new(), self.journal.confirmation_frame(now, &confirmation)));
        }
        let commits = self.submit(room, now);
        if commits.is_empty() {
            return None;
        }
        let entry_bytes = commits.iter().map(Commit::entry_bytes).sum();
        let mut frame = self.journal.entries_frame(now, entry_bytes);
        for commit @ Commit { partition, span: Span { from, .. }, .. } in &commits {
            let bytes = commit.journaled_bytes();
            let log = partition.log();
            let batches = log.tail().slices(from.position..from.position + bytes);
            frame.add(partition.id, from.offset, bytes, batches);
        }
        Some((commits, frame))
    }

    /// Takes partitions from the queue until the frame's `room` is used up, and gives the commits
    /// that have an entry in it. The others start as direct commits, as all do if there is no frame.
    fn submit(&self, mut room: Option<usize>, now: Timestamp) -> Vec<Commit> {
        let mut queue = self.queue.borrow_mut();
        let mut commits = Vec::with_capacity(queue.len());
        while let Some(partition) = queue.pop_front() {
            let commit = Commit::of(partition, now);
            let room = room.as_mut().filter(|_| commit.needs_entry());
            if room.as_deref().is_some_and(|room| commit.entry_bytes() > *room) {
                queue.push_front(commit.partition);
                break;
            }
            commit.partition.log_mut().submit();
            match room {
                Some(room) => {
                    *room -= commit.entry_bytes();
                    commits.push(commit);
                }
                None => self.commit_directly(commit),
            }
        }
        commits
    }

    fn finish_frame(&self, commits: Vec<Commit>, written: Result<(), DiskError>) {
        let is_durable = self.journal.complete(&written);
        for commit in commits {
            // Noted only now, since a later commit that goes without an entry relies on this one.
            commit.partition.log_mut().dated_in_journal(commit.time);
            match &written {
                Err(error) if commit.is_journaled && !error.is_shortage() => {
                    commit.partition.fail(error.clone().into());
                }
                _ if commit.is_journaled && is_durable => {
                    commit.partition.advance(|log| log.journaled(commit.span));
                    self.tails.write_behind(commit.partition);
                }
                _ => self.commit_directly(commit),
            }
        }
    }

    fn commit_directly(&self, Commit { partition, span, .. }: Commit) {
        if span.bytes() == 0 {
            return;
        }
        self.checkpointer.count_direct(span.bytes());
        let files = self.files.clone();
        spawn_local(async move {
            // An earlier flush may have covered the span. The writer tells producers of a failure.
            if let Ok(writer) = Writer::lock(&files, &partition).await
                && partition.log().marks().durable().offset < span.to.offset
            {
                let _ = writer.flush().await;
            }
        });
    }

    /// Has the next frame say how far each partition is durable, if any has moved on since the last
    /// such frame. See [`Confirmation`].
    pub fn confirm(&self, table: &PartitionTable) {
        if self.confirmation.borrow().is_some() {
            return;
        }
        let mut partitions = Vec::new();
        table.for_each(|partition| {
            let mut log = partition.log_mut();
            let has_more =
                log.marks().is_journaled_ahead() && partition.state().check_not_failed().is_ok();
            if log.confirm() || has_more {
                let durable = log.marks().durable().offset;
                partitions.push(Confirmed { partition: partition.id, durable, has_more });
            }
        });
        if !partitions.is_empty() {
            let frames = self.journal.take_unconfirmed();
            self.confirmation.replace(Some(Confirmation { frames, partitions }));
            self.has_work.notify_one();
        }
    }
}
