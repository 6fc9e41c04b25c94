//! The client of one connection.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::throttling::{FetchQuota, FetchThrottling};
use crate::base::metrics::clients::{ClientName, Usage};
use crate::base::{Offset, PartitionId, Uuid};
use crate::coordinator::ConsumerId;
use crate::security::quota::BucketKey;
use crate::storage::{ClientKey, Isolation};

/// A client id may have 32 KiB, and only this much of a name is kept.
const MAX_NAME_BYTES: usize = 256;
/// The length that precedes each request on the wire.
const LENGTH_BYTES: usize = 4;

pub struct Client {
    connection: u64,
    address: IpAddr,
    lag_threshold: Duration,
    names: RefCell<Names>,
    /// What has been counted under the present names, and not yet taken.
    usage: RefCell<Usage>,
    member: Cell<Option<ConsumerId>>,
    last_fetch: Cell<Option<(Isolation, Instant)>>,
    topics: Cell<TopicSet>,
    /// It is `None` unless a quota applies to the client's fetches.
    throttling: RefCell<Option<Box<FetchThrottling>>>,
}

/// The user and the client id of the last request.
#[derive(Default)]
struct Names {
    /// It is `None` until the client has logged in and sent a request.
    user: Option<Arc<str>>,
    id: Arc<str>,
    key: ClientKey,
}

/// Some topics, as a Bloom filter. Ids are random, so three of an id's bytes choose its bits. A set
/// of one topic seems to hold another once in 100,000 times, and a set of ten once in a hundred.
#[derive(Clone, Copy, Default)]
struct TopicSet(u128);

/// A connection's client, as another thread sees it.
pub struct ClientReport {
    pub connection: u64,
    pub name: ClientName,
    pub address: IpAddr,
    /// The group member that last spoke to its coordinator on this connection.
    pub member: Option<ConsumerId>,
    /// The isolation level of its last fetch, if it has fetched.
    pub isolation: Option<Isolation>,
    /// Whether it has a fetch under way, has just had one, or is waiting for its quota.
    pub is_fetching: bool,
    pub quota: Option<FetchQuota>,
    topics: TopicSet,
}

impl Client {
    pub(super) fn new(connection: u64, address: IpAddr, lag_threshold: Duration) -> Self {
        let (names, usage, member, last_fetch, topics, throttling) = Default::default();
        Self {
            connection,
            address,
            lag_threshold,
            names,
            usage,
            member,
            last_fetch,
            topics,
            throttling,
        }
    }

    /// If the request has other names than the last, this returns the usage under those.
    pub(super) fn count_request(
        &self,
        user: Option<&str>,
        id: &[u8],
        bytes: usize,
    ) -> Option<(ClientName, Usage)> {
        let user = user.map(str::as_bytes);
        let mut earlier = None;
        if !self.names.borrow().are(user, id) {
            earlier = self.take_usage();
            let key = ClientKey::new(user, self.address, id);
            self.names.replace(Names { user: user.map(shortened), id: shortened(id), key });
        }
        let mut usage = self.usage.borrow_mut();
        usage.requests += 1;
        usage.received_bytes += (LENGTH_BYTES + bytes) as u64;
        earlier
    }

    /// The client id of the last request.
    pub fn id(&self) -> Arc<str> {
        self.names.borrow().id.clone()
    }

    /// What the limit on producers knows the client of the last request by.
    pub fn key(&self) -> ClientKey {
        self.names.borrow().key
    }

    pub fn count_response(&self, bytes: usize) {
        self.usage.borrow_mut().sent_bytes += bytes as u64;
    }

    pub fn count_throttling(&self, wait: Duration) {
        self.usage.borrow_mut().throttled += wait;
    }

    /// Notes a request from a group's member. Consumers fetch on other connections, and this tells
    /// which user to look for there.
    pub fn note_member(&self, member_id: &str) {
        self.member.set(Some(ConsumerId::member(member_id)));
    }

    /// Notes a fetch that may wait for records until `deadline`.
    pub fn note_fetch(&self, isolation: Isolation, deadline: Instant) {
        self.last_fetch.set(Some((isolation, deadline)));
    }

    /// Notes that a fetch has asked for the topic.
    pub fn note_topic(&self, topic: Uuid) {
        self.topics.update(|topics| TopicSet(topics.0 | TopicSet::of(topic).0));
    }

    /// Notes that the client is being sent the partition's records before `next`.
    pub fn note_delivery(&self, partition: PartitionId, next: Offset) {
        if let Some(throttling) = &mut *self.throttling.borrow_mut() {
            throttling.note_delivery(partition, next);
        }
    }

    /// Call this when another quota, or none, begins to apply to the client's fetches.
    pub fn set_fetch_quota(&self, quota: Option<&BucketKey<'_>>) {
        let new = |quota| Box::new(FetchThrottling::new(quota, self.lag_threshold));
        self.throttling.replace(quota.map(new));
    }

    /// Notes that the client's next fetch must wait for `wait` more, which ends at `until`.
    pub fn note_fetch_throttled(&self, wait: Duration, until: Instant) {
        if let Some(throttling) = &mut *self.throttling.borrow_mut() {
            throttling.note_wait(wait, until);
        }
    }

    /// The usage since the last call, unless there has been none or the client has no name yet.
    pub(super) fn take_usage(&self) -> Option<(ClientName, Usage)> {
        let usage = Some(self.usage.take()).filter(|usage| *usage != Usage::default())?;
        Some((self.names.borrow().shown()?, usage))
    }

    pub(super) fn report(&self) -> Option<ClientReport> {
        let now = Instant::now();
        let throttling = self.throttling.borrow();
        let (isolation, deadline) = self.last_fetch.get().unzip();
        let busy_until = deadline.max(throttling.as_ref().map(|throttling| throttling.until()));
        Some(ClientReport {
            connection: self.connection,
            name: self.names.borrow().shown()?,
            address: self.address,
            member: self.member.get(),
            isolation,
            is_fetching: busy_until.is_some_and(|until| now < until + self.lag_threshold / 2),
            quota: throttling.as_ref().map(|throttling| throttling.report(now)),
            topics: self.topics.get(),
        })
    }
}

impl Names {
    fn are(&self, user: Option<&[u8]>, id: &[u8]) -> bool {
        // Only a name that has been cut or is not UTF-8 differs from its bytes.
        let is_same = |kept: &str, sent| kept.as_bytes() == sent || *kept == *shortened(sent);
        let is_same_user = match (&self.user, user) {
            (Some(kept), Some(sent)) => is_same(kept, sent),
            (kept, sent) => kept.is_none() && sent.is_none(),
        };
        is_same_user && is_same(&self.id, id)
    }

    fn shown(&self) -> Option<ClientName> {
        Some(ClientName { user: self.user.clone()?, id: self.id.clone() })
    }
}

impl ClientReport {
    /// Whether it may have fetched from the topic. A no is certain.
    pub fn reads(&self, topic: Uuid) -> bool {
        TopicSet::of(topic).0 & !self.topics.0 == 0
    }
}

impl TopicSet {
    fn of(Uuid([.., a, b, c]): Uuid) -> Self {
        let bit = |byte: u8| 1 << (u32::from(byte) % u128::BITS);
        Self(bit(a) | bit(b) | bit(c))
    }
}

/// A name as it is shown and compared.
pub fn shortened(name: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]).into()
}
