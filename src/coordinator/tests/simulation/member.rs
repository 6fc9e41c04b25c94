//! What simulated members of both protocols have in common: one request at a time, and a lease.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::link::{Link, Request, Response};
use super::model::{Model, Partition};
use super::{GROUP, HEARTBEAT, REBALANCE, SESSION, TOPICS, classic, consumer, topic_name};
use crate::coordinator::tests::rig::commit_of;
use crate::kafka::protocol::messages::committed_offsets::OffsetCommitRequest;

/// The first two speak the classic protocol.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ClientKind {
    #[default]
    Eager,
    Cooperative,
    Consumer,
}

#[derive(Default)]
pub struct Member {
    pub client: usize,
    pub kind: ClientKind,
    pub id: String,
    pub instance_id: Option<String>,
    pub epoch: i32,
    pub topics: Vec<String>,
    pub assigned: BTreeSet<Partition>,
    /// What it is reading. It takes a while to give up what is no longer assigned.
    pub owned: BTreeSet<Partition>,
    /// When it stops reading unless it hears from the coordinator, which may by then have removed
    /// it.
    lease_ends: Duration,
    /// When the request in progress was sent, and when it will be given up.
    call: Option<(Duration, Duration)>,
    pub next_at: Duration,
    pub classic: classic::State,
    pub consumer: consumer::State,
}

impl Member {
    pub fn new(client: usize, kind: ClientKind, rng: &mut Rng) -> Self {
        let mut member = Self {
            client,
            kind,
            id: if kind == ClientKind::Consumer { rng.u32(..).to_string() } else { String::new() },
            instance_id: client.is_multiple_of(3).then(|| format!("client-{client}")),
            ..Self::default()
        };
        member.classic.version = if rng.bool() { 9 } else { 3 };
        member.resubscribe(rng);
        member
    }

    pub fn resubscribe(&mut self, rng: &mut Rng) {
        let wants_all = rng.bool();
        self.topics = (0..TOPICS).filter(|_| wants_all || rng.bool()).map(topic_name).collect();
        self.classic.must_join = true;
    }

    pub fn check_lease(&mut self, model: &mut Model) {
        if model.now >= self.lease_ends && !self.owned.is_empty() {
            self.start_over(model);
        }
    }

    pub fn start_over(&mut self, model: &mut Model) {
        self.assigned.clear();
        self.revoke(model);
        self.classic.must_join = true;
        self.consumer.is_in_step = false;
    }

    pub fn stop(mut self, link: Option<&mut Link>, model: &mut Model) {
        self.start_over(model);
        if let Some(link) = link {
            let is_classic = self.kind != ClientKind::Consumer;
            link.send(if is_classic { self.leave() } else { self.leave_heartbeat() });
        }
    }

    pub fn act(&mut self, link: &mut Link, model: &mut Model, rng: &mut Rng) {
        let now = model.now;
        if let Some((sent_at, gives_up_at)) = self.call {
            let timeout = (now >= gives_up_at).then_some(Response::Failed);
            let Some(response) = link.receive().or(timeout) else { return };
            self.call = None;
            match response {
                Response::Commit(Some(accepted)) => acknowledge(accepted, model),
                Response::Commit(None) => {}
                _ if self.kind == ClientKind::Consumer => {
                    self.handle_consumer(response, sent_at, model)
                }
                _ => self.handle_classic(response, sent_at, model),
            }
        }
        let request = match self.kind {
            _ if now < self.next_at => self.commit(model, rng),
            ClientKind::Consumer => Some(self.heartbeat(model, rng)),
            ClientKind::Eager | ClientKind::Cooperative => Some(self.classic_request(model)),
        };
        if let Some(request) = request {
            let waits = matches!(request, Request::Join(..) | Request::Sync(_));
            self.call = Some((now, now + if waits { REBALANCE + SESSION } else { HEARTBEAT * 3 }));
            link.send(request);
        }
    }

    /// Notes that the coordinator heard from it after `sent_at`. Returns whether that is recent
    /// enough to read.
    pub fn renew_lease(&mut self, sent_at: Duration, now: Duration) -> bool {
        self.lease_ends = sent_at + SESSION;
        now < self.lease_ends
    }

    pub fn revoke(&mut self, model: &mut Model) {
        let revoked = self.owned.extract_if(.., |partition| !self.assigned.contains(partition));
        revoked.for_each(|partition| model.release(&partition));
    }

    pub fn take(&mut self, given: &BTreeSet<Partition>, model: &mut Model) {
        given.difference(&self.owned).for_each(|partition| model.take(self.client, partition));
        self.owned.extend(given.iter().cloned());
    }

    fn commit(&self, model: &mut Model, rng: &mut Rng) -> Option<Request> {
        let (topic, index) = rng.choice(&self.owned).filter(|_| rng.u8(..10) == 0)?;
        let mut commit = commit_of(GROUP, topic, *index, model.next_offset());
        commit.member_id = self.id.clone();
        commit.instance_id = self.instance_id.clone();
        commit.member_epoch = self.epoch;
        Some(Request::Commit(commit))
    }
}

fn acknowledge(mut accepted: OffsetCommitRequest, model: &mut Model) {
    let topic = accepted.topics.remove(0);
    model.acknowledge((topic.name, topic.partitions[0].index), topic.partitions[0].offset.0);
}
