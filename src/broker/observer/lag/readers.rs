//! Finds the connections on which a group's consumers fetch.
//!
//! A Fetch names no group, and a consumer speaks to its coordinator on another connection. But the
//! two have the same address, client id and user. Several consumers may share all three, as
//! librdkafka's do by default, so only the connections that read the topic in question count.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use tokio::task::coop::consume_budget;

use crate::base::Uuid;
use crate::broker::shard::{ClientReport, FetchQuota, shortened};
use crate::coordinator::ConsumerId;
use crate::coordinator::group::MemberReport;
use crate::storage::Isolation;

#[derive(Default)]
pub struct Readers {
    /// Each connection under its own id, and under that of the member which uses it.
    by_consumer: HashMap<ConsumerId, Rc<ClientReport>>,
    /// The connections that have fetched. Each is in several lists.
    fetchers: HashMap<Owner, Vec<Rc<ClientReport>>>,
    /// The answers so far, since thousands of consumers may be alike.
    known: HashMap<(Owner, Uuid), Option<Fetches>>,
}

/// Whose connections are meant.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Owner {
    /// A `user` of `None` stands for any.
    Client { user: Option<Arc<str>>, id: Arc<str>, address: IpAddr },
    /// All clients that are no group's members.
    NonMembers,
}

/// What some connections that read a topic have in common.
#[derive(Clone)]
pub struct Fetches {
    /// Whether they all have one user, client id and address.
    pub are_one_client: bool,
    pub any_is_active: bool,
    /// It is `None` if they differ.
    pub reads_committed: Option<bool>,
    /// The one that is throttled most, if any has a quota.
    most_throttled: Option<Rc<ClientReport>>,
}

impl Fetches {
    /// The quota of the one that is throttled most.
    pub fn quota(&self) -> Option<&FetchQuota> {
        self.most_throttled.as_ref()?.quota.as_ref()
    }
}

impl Owner {
    fn of(client: &ClientReport, with_user: bool) -> Self {
        let user = with_user.then(|| client.name.user.clone());
        Self::Client { user, id: client.name.id.clone(), address: client.address }
    }
}

impl Readers {
    pub async fn new(clients: impl Iterator<Item = ClientReport>) -> Self {
        let clients = Vec::from_iter(clients.map(Rc::new));
        let mut by_consumer = HashMap::new();
        let mut members = HashSet::new();
        for client in &clients {
            by_consumer.insert(ConsumerId(client.connection), client.clone());
            if let Some(member) = client.member {
                by_consumer.insert(member, client.clone());
                members.insert(Owner::of(client, true));
            }
            consume_budget().await;
        }
        let mut fetchers = HashMap::<_, Vec<_>>::new();
        for client in clients.iter().filter(|client| client.isolation.is_some()) {
            let own = Owner::of(client, true);
            let outside = (!members.contains(&own)).then_some(Owner::NonMembers);
            for owner in [own, Owner::of(client, false)].into_iter().chain(outside) {
                fetchers.entry(owner).or_default().push(client.clone());
            }
            consume_budget().await;
        }
        Self { by_consumer, fetchers, known: HashMap::new() }
    }

    /// The connection on which a consumer speaks to its coordinator, if that is still open.
    pub fn connection(&self, consumer: ConsumerId) -> Option<Rc<ClientReport>> {
        self.by_consumer.get(&consumer).cloned()
    }

    /// The quotas under which the connections fetch.
    pub fn quotas(&self) -> impl Iterator<Item = &FetchQuota> {
        self.by_consumer.values().filter_map(|client| client.quota.as_ref())
    }

    /// How the member reads the topic. Like the next two, it is `None` if no connection does.
    pub fn of_member(&mut self, member: &MemberReport, topic: Uuid) -> Option<Fetches> {
        if let Some(client) = self.connection(ConsumerId::member(&member.id)) {
            return self.beside(&client, topic);
        }
        // Its user is unknown until its next heartbeat.
        let address = member.host.trim_start_matches('/').parse().ok()?;
        let id = shortened(member.client_id.as_bytes());
        self.of(Owner::Client { user: None, id, address }, topic)
    }

    /// How the same client reads the topic, on this connection or on others.
    pub fn beside(&mut self, client: &ClientReport, topic: Uuid) -> Option<Fetches> {
        self.of(Owner::of(client, true), topic)
    }

    pub fn of_non_members(&mut self, topic: Uuid) -> Option<Fetches> {
        self.of(Owner::NonMembers, topic)
    }

    fn of(&mut self, owner: Owner, topic: Uuid) -> Option<Fetches> {
        let known = self.known.entry((owner, topic)).or_insert_with_key(|(owner, _)| {
            let all = self.fetchers.get(owner)?.iter();
            let reading = Vec::from_iter(all.filter(|client| client.reads(topic)));
            let first = reading.first()?;
            let is_first = |other: &&Rc<ClientReport>| {
                other.name == first.name && other.address == first.address
            };
            let agree = reading.iter().all(|other| other.isolation == first.isolation);
            let shares =
                reading.iter().filter_map(|&client| Some((client, client.quota.as_ref()?.share)));
            let most_throttled = shares.max_by(|(_, a), (_, b)| a.total_cmp(b));
            Some(Fetches {
                are_one_client: reading.iter().all(is_first),
                any_is_active: reading.iter().any(|client| client.is_fetching),
                reads_committed: agree.then_some(first.isolation == Some(Isolation::ReadCommitted)),
                most_throttled: most_throttled.map(|(client, _)| client.clone()),
            })
        });
        known.clone()
    }
}
