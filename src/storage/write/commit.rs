//! Group commit: making what has been appended durable.
//!
//! There is no timer. Whatever has arrived is committed as soon as a write can start, so batches
//! that arrive during one write share the next. Each partition's commit takes one [`Route`]: a small
//! one shares a journal frame with other partitions, and a large one goes to the segment itself.
//!
//! While the journal's next file is being made or freed, all commits wait for it. If the journal has
//! failed or cannot grow, all go to their segments.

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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    /// A journal entry carries the batches. This is for less than 128 KiB, since copying more to
    /// the journal too would halve the disk's rate.
    Journal,
    /// The segment is written and synced.
    Direct,
    /// An entry without batches records their append time, and then they go direct. A segment file
    /// does not say when it was appended to, and rolls, retention and lag need that after a crash.
    /// So a segment's first direct commit takes this route, and after that one in each second.
    TimeThenDirect,
}

/// The commit of one partition's latest batches.
struct Commit {
    partition: Rc<Partition>,
    span: Span,
    time: Timestamp,
    route: Route,
}

impl Commit {
    /// Plans the commit of all the partition's batches that no commit has taken.
    fn plan(partition: Rc<Partition>, time: Timestamp, has_journal: bool) -> Self {
        let log = partition.log();
        // The span is empty if a flush has covered these batches since the partition was queued.
        let span = log.unsubmitted();
        let has_recent_time = (0..DATE_EVERY_MS).contains(&time.since(log.marks().last_dated()));
        let route = if !has_journal || span.bytes() == 0 {
            Route::Direct
        } else if span.bytes() < MAX_ENTRY_BYTES && log.tail().holds(span.from.position) {
            Route::Journal
        } else if span.from.position == Position::START || !has_recent_time {
            Route::TimeThenDirect
        } else {
            Route::Direct
        };
        drop(log);
        Self { partition, span, time, route }
    }

    /// The bytes that it takes in a frame.
    fn entry_bytes(&self) -> usize {
        match self.route {
            Route::Journal => ENTRY_HEADER_BYTES + self.span.bytes(),
            Route::TimeThenDirect => ENTRY_HEADER_BYTES,
            Route::Direct => 0,
        }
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

    /// Queues the partition for a commit and for the next checkpoint. Its batch at `offset` has
    /// just been appended.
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
                () = self.journal.pool.room_changed() => {}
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
        let room = self.journal.pool.room();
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
            let bytes = commit.entry_bytes() - ENTRY_HEADER_BYTES;
            let log = partition.log();
            let batches = log.tail().slices(from.position..from.position + bytes);
            frame.add(partition.id, from.offset, bytes, batches);
        }
        Some((commits, frame))
    }

    /// Takes partitions from the queue until the frame's `room` is used up, or all of them if there
    /// is no frame. Starts the direct commits, and gives those that have an entry in the frame.
    fn submit(&self, room: Option<usize>, now: Timestamp) -> Vec<Commit> {
        let mut queue = self.queue.borrow_mut();
        let most_entries = room.unwrap_or(0) / ENTRY_HEADER_BYTES;
        let mut in_frame = Vec::with_capacity(queue.len().min(most_entries));
        let mut bytes_left = room.unwrap_or(0);
        while let Some(partition) = queue.pop_front() {
            let commit = Commit::plan(partition, now, room.is_some());
            if commit.entry_bytes() > bytes_left {
                queue.push_front(commit.partition);
                break;
            }
            bytes_left -= commit.entry_bytes();
            commit.partition.log_mut().submit();
            match commit.route {
                Route::Direct => self.commit_directly(commit),
                Route::Journal | Route::TimeThenDirect => in_frame.push(commit),
            }
        }
        in_frame
    }

    fn finish_frame(&self, commits: Vec<Commit>, written: Result<(), DiskError>) {
        let is_durable = self.journal.complete(&written);
        for commit in commits {
            // The time is noted only now, because direct commits rely on its being in the journal.
            // If the frame has failed, the journal is given up and nothing asks for it again.
            commit.partition.log_mut().dated_in_journal(commit.time);
            match (commit.route, &written) {
                (Route::Journal, _) if is_durable => {
                    commit.partition.advance(|log| log.journaled(commit.span));
                    self.tails.write_behind(commit.partition);
                }
                (Route::Journal, Err(error)) if !error.is_shortage() => {
                    commit.partition.fail(error.clone().into());
                }
                // This is a large commit's second step, or a small one's way round a lost journal.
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

    /// Queues a [`Confirmation`] of how far each partition is durable, if any has moved on since
    /// the last.
    pub fn confirm(&self, table: &PartitionTable) {
        if self.confirmation.borrow().is_some() {
            return;
        }
        let mut partitions = Vec::new();
        table.for_each_awake(|partition| {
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
