//! Group commit. There is no timer: whatever has arrived goes as soon as a write can start.

use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::task::spawn_local;

use crate::base::{Position, Timestamp};
use crate::disk::DiskError;
use crate::storage::journal::{DATE_EVERY_MS, ENTRY_HEADER_BYTES, FrameBuilder, MAX_ENTRY_BYTES};
use crate::storage::log::Span;
use crate::storage::partition::Health;
use crate::storage::{Partition, Store};

const FRAMES_IN_FLIGHT: usize = 3;

/// One partition's part in a frame.
struct Claim {
    partition: Rc<Partition>,
    span: Span,
    time: Timestamp,
    /// If not, the entry only dates the span, and a direct commit follows it.
    carries_batches: bool,
}

impl Claim {
    fn carried_bytes(&self) -> usize {
        if self.carries_batches { self.span.bytes() } else { 0 }
    }
}

impl Store {
    pub(in crate::storage) async fn commit_forever(self: Rc<Self>) {
        let mut in_flight = FuturesOrdered::new();
        loop {
            while in_flight.len() < FRAMES_IN_FLIGHT
                && let Some(frame) = self.start_frame()
            {
                in_flight.push_back(frame);
            }
            tokio::select! {
                biased;
                Some((claims, written)) = in_flight.next() => self.finish_frame(claims, written),
                () = self.due.commit.notified() => {}
            }
        }
    }

    /// Starts the direct commits that are due, and gives the frame that holds the small ones.
    fn start_frame(
        self: &Rc<Self>,
    ) -> Option<impl Future<Output = (Vec<Claim>, Result<(), DiskError>)> + use<>> {
        let has_appends = !self.uncommitted.borrow().is_empty();
        if has_appends {
            self.priority.note_commit();
        } else if self.confirmation.borrow().is_none() {
            return None;
        }
        let trouble = &self.trouble;
        let room = self.journal.room().filter(|_| !trouble.journal_broken.get());
        if self.journal.is_half_full() {
            self.due.checkpoint.notify_one();
        }
        if self.journal.wants_spare() {
            self.due.spare_journal_file.notify_one();
        }
        let no_room_is_coming = trouble.journal_broken.get()
            || trouble.journal_cannot_grow.get()
            || trouble.checkpoint_failing.get();
        if room.is_none() && !no_room_is_coming {
            return None;
        }

        let now = self.env.date();
        let (claims, frame) = match room.and_then(|room| self.confirmation_frame(room, now)) {
            Some(frame) => (Vec::new(), frame),
            None => self.entries_frame(room, now)?,
        };
        let writing = self.journal.write(frame);
        Some(async { (claims, writing.await) })
    }

    fn entries_frame(
        self: &Rc<Self>,
        room: Option<usize>,
        now: Timestamp,
    ) -> Option<(Vec<Claim>, FrameBuilder)> {
        let claims = self.claim(room, now);
        if claims.is_empty() {
            return None;
        }
        let entry_bytes = claims.iter().map(|it| ENTRY_HEADER_BYTES + it.carried_bytes()).sum();
        let mut frame = self.journal.frame(now, entry_bytes);
        for claim in &claims {
            let (partition, from, bytes) =
                (&claim.partition, claim.span.from, claim.carried_bytes());
            let tail = &partition.log.borrow().tail;
            let batches = tail.slices(from.position..from.position + bytes);
            frame.add(partition.id, from.offset, bytes, batches);
        }
        Some((claims, frame))
    }

    /// Takes uncommitted partitions until `room` is used up. With none, all commit directly.
    fn claim(self: &Rc<Self>, mut room: Option<usize>, now: Timestamp) -> Vec<Claim> {
        let mut uncommitted = self.uncommitted.borrow_mut();
        let mut claims = Vec::with_capacity(uncommitted.len());
        while let Some(partition) = uncommitted.pop_front() {
            let (span, carries_batches) = {
                let log = partition.log.borrow();
                let span = Span { from: log.marks.claimed, to: log.end() };
                (span, span.bytes() < MAX_ENTRY_BYTES && log.tail.holds(span.from.position))
            };
            let needs_date = span.from.position == Position::START
                || !(0..DATE_EVERY_MS).contains(&now.since(partition.last_dated.get()));
            let claim = Claim { partition, span, time: now, carries_batches };
            let in_frame = span.bytes() > 0 && (carries_batches || needs_date);
            let room = room.as_mut().filter(|_| in_frame);
            let cost = ENTRY_HEADER_BYTES + claim.carried_bytes();
            if room.as_deref().is_some_and(|room| cost > *room) {
                uncommitted.push_front(claim.partition);
                break;
            }
            claim.partition.flags.uncommitted.set(false);
            claim.partition.log.borrow_mut().marks.claimed = span.to;
            match room {
                Some(room) => {
                    *room -= cost;
                    claims.push(claim);
                }
                None => self.commit_directly(claim),
            }
        }
        claims
    }

    fn finish_frame(self: &Rc<Self>, claims: Vec<Claim>, written: Result<(), DiskError>) {
        if let Err(error) = &written {
            self.give_up_journal(error);
        }
        let journaled = !self.trouble.journal_broken.get();
        if journaled {
            self.journal.complete();
        }
        for claim in claims {
            // Not before now, or an undated commit could outlive the date that it relies on.
            claim.partition.last_dated.set(claim.time);
            match &written {
                Err(error) if claim.carries_batches && !error.is_shortage() => {
                    claim.partition.set_health(Health::Failed(error.clone().into()));
                }
                _ if claim.carries_batches && journaled => {
                    claim.partition.advance(|marks| marks.journaled(claim.span));
                    self.write_behind(claim.partition);
                }
                _ => self.commit_directly(claim),
            }
        }
    }

    fn commit_directly(self: &Rc<Self>, Claim { partition, span, .. }: Claim) {
        if span.bytes() == 0 {
            return;
        }
        self.direct_bytes.update(|bytes| bytes + span.bytes() as u64);
        if self.direct_bytes.get() >= self.env.journal_bytes {
            self.due.checkpoint.notify_one();
        }
        let store = self.clone();
        spawn_local(async move {
            // An earlier flush may have covered it. A failure has already reached the producers.
            if let Ok(writer) = store.writer(&partition).await
                && partition.log.borrow().marks.durable.offset < span.to.offset
            {
                let _ = writer.flush().await;
            }
        });
    }
}
