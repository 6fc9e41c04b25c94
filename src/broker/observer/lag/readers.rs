//! Finds the connections on which a group's consumers fetch.
//!
//! A Fetch names no group, and a consumer speaks to its coordinator on another connection. But the
//! two have the same address, client id and user. Several consumers may share all three, as
//! librdkafka's do by default, so only the connections that read the topic in question count.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use crate::base::Uuid;
use crate::broker::shard::{ClientReport, shortened};
use crate::coordinator::ConsumerId;
use crate::coordinator::group::MemberReport;

/// A client's id and address.
type Origin = (Arc<str>, IpAddr);

pub struct Readers<'a> {
    /// The connections that have fetched.
    by_origin: HashMap<Origin, Vec<&'a ClientReport>>,
    /// Each connection under its own id, and under that of the member which uses it.
    by_consumer: HashMap<ConsumerId, &'a ClientReport>,
    /// The connections that have fetched, and are no member's.
    outside_groups: Vec<&'a ClientReport>,
    /// Those of them that read each topic that has been asked about.
    outsiders_by_topic: BTreeMap<Uuid, Arc<[&'a ClientReport]>>,
}

impl<'a> Readers<'a> {
    pub fn new(clients: &'a [ClientReport]) -> Self {
        let mut by_origin = HashMap::<_, Vec<_>>::new();
        let mut by_consumer = HashMap::new();
        let mut members = HashSet::new();
        for client in clients {
            by_consumer.insert(ConsumerId(client.connection), client);
            if let Some(member) = client.member {
                by_consumer.insert(member, client);
                members.insert((&client.name, client.address));
            }
            if client.isolation.is_some() {
                by_origin.entry((client.name.id.clone(), client.address)).or_default().push(client);
            }
        }
        let fetching = clients.iter().filter(|client| client.isolation.is_some());
        let outside = fetching.filter(|client| !members.contains(&(&client.name, client.address)));
        let outside_groups = outside.collect();
        Self { by_origin, by_consumer, outside_groups, outsiders_by_topic: BTreeMap::new() }
    }

    /// The connections on which the member may be reading the topic.
    pub fn of_member(&self, member: &MemberReport, topic: Uuid) -> Vec<&'a ClientReport> {
        if let Some(client) = self.connection(ConsumerId::member(&member.id)) {
            return self.beside(client, topic);
        }
        // Its user is unknown until its next heartbeat.
        let Ok(address) = member.host.trim_start_matches('/').parse() else { return Vec::new() };
        self.reading(&(shortened(member.client_id.as_bytes()), address), topic).collect()
    }

    /// The connection on which a consumer speaks to its coordinator, if that is still open.
    pub fn connection(&self, consumer: ConsumerId) -> Option<&'a ClientReport> {
        self.by_consumer.get(&consumer).copied()
    }

    /// The connections on which the same client reads the topic.
    pub fn beside(&self, client: &ClientReport, topic: Uuid) -> Vec<&'a ClientReport> {
        let alike = self.reading(&(client.name.id.clone(), client.address), topic);
        alike.filter(|other| other.name.user == client.name.user).collect()
    }

    /// The connections that read the topic, and are no member's.
    pub fn outside_groups(&mut self, topic: Uuid) -> Arc<[&'a ClientReport]> {
        let reading = self.outside_groups.iter().copied().filter(|client| client.reads(topic));
        self.outsiders_by_topic.entry(topic).or_insert_with(|| reading.collect()).clone()
    }

    fn reading(
        &self,
        origin: &Origin,
        topic: Uuid,
    ) -> impl Iterator<Item = &'a ClientReport> + use<'a, '_> {
        let alike = self.by_origin.get(origin).into_iter().flatten();
        alike.copied().filter(move |client| client.reads(topic))
    }
}
