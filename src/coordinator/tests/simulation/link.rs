//! The network between a client and the broker. Any message may be lost or late, and a request may
//! arrive long after its sender has given up on it. Like TCP, it keeps one client's requests in
//! order: neither protocol can tell an overtaken "I own nothing" from a fresh one.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;

use super::{GROUP, SESSION};
use crate::coordinator::group::Join;
use crate::coordinator::tests::rig::*;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::security::Principal;

#[derive(Debug)]
pub enum Request {
    Join(JoinGroupRequest, i16),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    Leave(LeavingMember),
    ConsumerHeartbeat(ConsumerGroupHeartbeatRequest),
    Commit(OffsetCommitRequest),
}

#[derive(Debug)]
pub enum Response {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
    Heartbeat(ErrorCode),
    ConsumerHeartbeat(ConsumerGroupHeartbeatResponse),
    /// This holds the request, if it was accepted.
    Commit(Option<OffsetCommitRequest>),
    Failed,
}

type Awaited = LocalBoxFuture<'static, Response>;

/// One client's connection. Only the response to its latest request reaches it.
#[derive(Default)]
pub struct Link {
    outgoing: VecDeque<Request>,
    awaited: Option<Awaited>,
    incoming: Option<Response>,
    arrived: Option<Response>,
    stalled_until: Duration,
    cut_until: Duration,
}

impl Link {
    pub fn send(&mut self, request: Request) {
        self.awaited = None;
        self.incoming = None;
        self.arrived = None;
        self.outgoing.push_back(request);
    }

    pub fn receive(&mut self) -> Option<Response> {
        self.arrived.take()
    }

    pub fn cut_until(&mut self, time: Duration) {
        self.cut_until = time;
    }

    /// Moves one message one hop. It is sure to arrive unless `faults` is given, or the link is
    /// cut.
    pub fn carry(&mut self, rig: &mut Rig, faults: Option<&mut Rng>) {
        let now = rig.world.elapsed;
        if let Some(response) = self.awaited.as_mut().and_then(FutureExt::now_or_never) {
            self.awaited = None;
            self.incoming = Some(response);
        }
        if now < self.stalled_until || (self.outgoing.is_empty() && self.incoming.is_none()) {
            return;
        }
        let mut is_lost = now < self.cut_until;
        if let Some(rng) = faults {
            match rng.u32(..100) {
                0 => return self.stalled_until = now + SESSION.mul_f64(rng.f64() * 1.5),
                1..10 => return self.stalled_until = now + SESSION.mul_f64(rng.f64() / 10.0),
                10..14 => is_lost = true,
                _ => {}
            }
        }
        match self.outgoing.pop_front() {
            Some(request) if !is_lost => {
                let awaited = rig.start(|groups, cx| deliver(groups, cx, request));
                self.awaited = self.outgoing.is_empty().then_some(awaited);
            }
            Some(_) => {}
            None => self.arrived = self.incoming.take().filter(|_| !is_lost),
        }
    }
}

fn deliver(groups: &mut GroupCoordinator, cx: CoordinatorContext<'_>, request: Request) -> Awaited {
    fn later<T: 'static>(wrap: fn(T) -> Response, start: impl FnOnce(Reply<T>)) -> Awaited {
        let (reply, answer) = oneshot::channel();
        start(reply);
        Box::pin(answer.map(move |answer| answer.map_or(Response::Failed, wrap)))
    }
    let response = match request {
        Request::Join(request, version) => {
            let join = Join { request, version, client: ClientInfo::default() };
            return later(Response::Join, |reply| groups.join_group(cx, join, reply));
        }
        Request::Sync(request) => {
            return later(Response::Sync, |reply| groups.sync_group(cx, &request, reply));
        }
        Request::Heartbeat(request) => Response::Heartbeat(groups.heartbeat(cx, &request)),
        Request::Leave(leaver) => Response::Heartbeat(groups.leave_group(cx, GROUP, &[leaver])[0]),
        Request::ConsumerHeartbeat(request) => {
            let beat = heartbeat_from(Principal::anonymous(), request);
            Response::ConsumerHeartbeat(groups.consumer_group_heartbeat(cx, &beat))
        }
        Request::Commit(request) => {
            let topics = groups.offset_commit(cx, request.clone(), 9, ConsumerId(0));
            let error = topics[0].partitions[0].error;
            Response::Commit((!error.is_error()).then_some(request))
        }
    };
    later(|response| response, |reply| groups.outbox().reply(reply, response))
}
