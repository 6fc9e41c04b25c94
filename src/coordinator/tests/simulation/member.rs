//! What simulated members of both protocols have in common: one request at a time, and a lease.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::ledger::{Ledger, Partition};
use super::link::{Link, Request, Response};
use super::{GROUP, HEARTBEAT, REBALANCE, SESSION, TOPICS, classic, consumer, topic_name};
use crate::coordinator::tests::rig::commit_of;
use crate::kafka::protocol::messages::commits::OffsetCommitRequest;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Eager,
    Cooperative,
    Consumer,
}

pub struct Member {
    pub seat: usize,
    pub style: Style,
    pub id: String,
    pub instance_id: Option<String>,
    pub epoch: i32,
    pub topics: Vec<String>,
    pub assigned: BTreeSet<Partition>,
    /// It takes a while to give up what is no longer assigned.
    pub owned: BTreeSet<Partition>,
    /// It stops reading then, as the coordinator may have given up on it.
    lease_ends: Duration,
    /// When the request in progress was sent, and when it will be given up.
    call: Option<(Duration, Duration)>,
    pub next_at: Duration,
    pub classic: classic::State,
    pub consumer: consumer::State,
}

impl Member {
    pub fn new(seat: usize, style: Style, rng: &mut Rng) -> Self {
        let mut member = Self {
            seat,
            style,
            id: if style == Style::Consumer { rng.u32(..).to_string() } else { String::new() },
            instance_id: seat.is_multiple_of(3).then(|| format!("seat-{seat}")),
            epoch: 0,
            topics: Vec::new(),
            assigned: BTreeSet::new(),
            owned: BTreeSet::new(),
            lease_ends: Duration::ZERO,
            call: None,
            next_at: Duration::ZERO,
            classic: classic::State::new(rng),
            consumer: consumer::State::default(),
        };
        member.resubscribe(rng);
        member
    }

    pub fn resubscribe(&mut self, rng: &mut Rng) {
        let wants_all = rng.bool();
        self.topics = (0..TOPICS).filter(|_| wants_all || rng.bool()).map(topic_name).collect();
        self.classic.must_join = true;
    }

    pub fn check_lease(&mut self, now: Duration, ledger: &mut Ledger) {
        if now >= self.lease_ends && !self.owned.is_empty() {
            self.start_over(ledger);
        }
    }

    pub fn start_over(&mut self, ledger: &mut Ledger) {
        self.assigned.clear();
        self.revoke(ledger);
        (self.classic.must_join, self.consumer.is_in_step) = (true, false);
    }

    pub fn stop(mut self, link: Option<&mut Link>, ledger: &mut Ledger) {
        self.start_over(ledger);
        if let Some(link) = link {
            link.send(if self.style == Style::Consumer { self.last_beat() } else { self.leave() });
        }
    }

    pub fn act(&mut self, now: Duration, link: &mut Link, ledger: &mut Ledger, rng: &mut Rng) {
        if let Some((sent_at, gives_up_at)) = self.call {
            let timeout = (now >= gives_up_at).then_some(Response::Failed);
            let Some(response) = link.receive().or(timeout) else { return };
            self.call = None;
            match response {
                Response::Commit(accepted) => accepted.into_iter().for_each(|it| note(it, ledger)),
                _ if self.style == Style::Consumer => {
                    self.hear_beat(response, sent_at, now, ledger)
                }
                _ => self.hear_classic(response, sent_at, now, ledger),
            }
        }
        let request = match self.style {
            _ if now < self.next_at => self.commit(ledger, rng),
            Style::Consumer => Some(self.beat(ledger, rng)),
            Style::Eager | Style::Cooperative => Some(self.classic_request(ledger)),
        };
        if let Some(request) = request {
            let waits = matches!(request, Request::Join(..) | Request::Sync(_));
            self.call = Some((now, now + if waits { REBALANCE + SESSION } else { HEARTBEAT * 3 }));
            link.send(request);
        }
    }

    /// The coordinator heard from it after `sent_at`. Tells if that is recent enough to read.
    pub fn renew_lease(&mut self, sent_at: Duration, now: Duration) -> bool {
        self.lease_ends = sent_at + SESSION;
        now < self.lease_ends
    }

    pub fn revoke(&mut self, ledger: &mut Ledger) {
        self.owned
            .extract_if(.., |it| !self.assigned.contains(it))
            .for_each(|it| ledger.release(&it));
    }

    pub fn take(&mut self, given: &BTreeSet<Partition>, ledger: &mut Ledger) {
        given.difference(&self.owned).for_each(|it| ledger.take(self.seat, it));
        self.owned.extend(given.iter().cloned());
    }

    fn commit(&self, ledger: &mut Ledger, rng: &mut Rng) -> Option<Request> {
        let (topic, index) = rng.choice(&self.owned).filter(|_| rng.u8(..10) == 0)?;
        let commit = commit_of(GROUP, topic, *index, ledger.next_offset());
        let (member_id, instance_id) = (self.id.clone(), self.instance_id.clone());
        let member_epoch = self.epoch;
        Some(Request::Commit(OffsetCommitRequest {
            member_id,
            instance_id,
            member_epoch,
            ..commit
        }))
    }
}

fn note(mut accepted: OffsetCommitRequest, ledger: &mut Ledger) {
    let topic = accepted.topics.remove(0);
    ledger.acknowledge((topic.name, topic.partitions[0].index), topic.partitions[0].offset.0);
}
