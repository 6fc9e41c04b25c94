//! The figures behind `sapwood top`: what a broker did between two scrapes of its metrics.

mod scrape;

use std::collections::BTreeMap;

pub use self::scrape::{Broker, Lag, LagCause, Scrape, Shard, Traffic, Usage};

/// One interval's figures. The counters in `Shard`, `Traffic` and `Usage` are rates per second here.
pub struct Activity {
    pub broker: Broker,
    /// The length of the interval.
    pub seconds: f64,
    pub shards: Vec<(usize, Shard)>,
    pub topics: Vec<(String, Traffic)>,
    pub partitions: Vec<((String, i32), Traffic)>,
    /// Groups that have lost records come first, and then those that are furthest behind.
    pub groups: Vec<GroupActivity>,
    /// The users that have been active. The busiest comes first, here and in `clients`.
    pub users: Vec<ClientActivity>,
    pub clients: Vec<ClientActivity>,
}

/// The traffic of a user, or of one of a user's client ids.
pub struct ClientActivity {
    /// It is `None` for all those together that have no series of their own.
    pub user: Option<String>,
    pub client_id: Option<String>,
    pub usage: Usage,
}

/// One group's lag on one topic.
pub struct GroupActivity {
    pub group: String,
    pub topic: String,
    pub members: Option<u64>,
    pub lag: Lag,
}

impl Activity {
    pub fn between(then: &Scrape, now: &Scrape) -> Self {
        let seconds = (now.at - then.at).as_secs_f64();
        // A counter that has fallen was reset, because its topic was recreated or the broker
        // restarted.
        let rate = |old: f64, new: f64| (if new < old { new } else { new - old }) / seconds;
        let shards = now.shards.iter().map(|(&index, new)| {
            let old = then.shards.get(&index).copied().unwrap_or_default();
            let shard = Shard {
                busy_seconds: rate(old.busy_seconds, new.busy_seconds).min(1.0),
                syncs: rate(old.syncs, new.syncs),
                sync_seconds: rate(old.sync_seconds, new.sync_seconds),
                ..*new
            };
            (index, shard)
        });

        let mut topics = BTreeMap::<_, Traffic>::new();
        let mut partitions = Vec::new();
        for (key @ (topic, index), new) in &now.partitions {
            let old = then.partitions.get(key).copied().unwrap_or_default();
            let flows = std::array::from_fn(|at| rate(old.flows[at], new.flows[at]));
            partitions
                .extend(index.map(|index| ((topic.clone(), index), Traffic { flows, ..*new })));
            let sum = topics.entry(topic.clone()).or_default();
            sum.flows.iter_mut().zip(flows).for_each(|(sum, flow)| *sum += flow);
            sum.size_bytes = sum.size_bytes.saturating_add(new.size_bytes);
        }

        let groups = now.lags.iter().map(|((group, topic), lag)| {
            let members = now.members.get(group).copied();
            GroupActivity { group: group.clone(), topic: topic.clone(), members, lag: lag.clone() }
        });
        let mut groups: Vec<_> = groups.collect();
        groups.sort_by(|a, b| {
            let has_lost = |group: &GroupActivity| group.lag.lost_records > 0;
            let seconds = |group: &GroupActivity| group.lag.seconds.unwrap_or(0.0);
            has_lost(b).cmp(&has_lost(a)).then(seconds(b).total_cmp(&seconds(a)))
        });

        let mut users = Vec::new();
        let mut clients = Vec::new();
        for (key @ (user, client_id), new) in &now.clients {
            let old = then.clients.get(key).copied().unwrap_or_default();
            let usage = Usage {
                received_bytes: rate(old.received_bytes, new.received_bytes),
                sent_bytes: rate(old.sent_bytes, new.sent_bytes),
                requests: rate(old.requests, new.requests),
                throttled_seconds: rate(old.throttled_seconds, new.throttled_seconds),
            };
            if usage != Usage::default() {
                let list = if client_id.is_some() { &mut clients } else { &mut users };
                let user = Some(user.clone()).filter(|user| !user.is_empty());
                let client_id = client_id.clone().filter(|_| user.is_some());
                list.push(ClientActivity { user, client_id, usage });
            }
        }
        let bytes = |one: &ClientActivity| one.usage.received_bytes + one.usage.sent_bytes;
        users.sort_by(|a, b| bytes(b).total_cmp(&bytes(a)));
        clients.sort_by(|a, b| bytes(b).total_cmp(&bytes(a)));
        Self {
            broker: now.broker.clone(),
            seconds,
            shards: shards.collect(),
            topics: topics.into_iter().collect(),
            partitions,
            groups,
            users,
            clients,
        }
    }

    /// Each cause of each group's lag, in the order of the groups.
    pub fn causes(&self) -> impl Iterator<Item = (&GroupActivity, &LagCause)> {
        self.groups
            .iter()
            .flat_map(|group| group.lag.causes.iter().map(move |cause| (group, cause)))
    }

    /// Sorts topics and partitions by `key`, highest first. Ties go by size, and then by name.
    pub fn sort(&mut self, key: impl Fn(&Traffic) -> f64) {
        let rank = |a: &Traffic, b: &Traffic| {
            key(b).total_cmp(&key(a)).then(b.size_bytes.cmp(&a.size_bytes))
        };
        self.topics.sort_by(|a, b| rank(&a.1, &b.1).then_with(|| a.0.cmp(&b.0)));
        self.partitions.sort_by(|a, b| rank(&a.1, &b.1).then_with(|| a.0.cmp(&b.0)));
    }
}
