//! Why a group is behind, as far as Kafka's protocol shows it.
//!
//! That has no time of a commit and nothing of how a consumer fetches, and its records are dated by
//! their producers. So the dates only pick out the partitions that may be late. The group is then
//! watched for a little longer than consumers' default commit interval, to see what it really does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::IsTerminal;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::base::clock::{Clock, SystemClock};
use crate::base::{Offset, Timestamp};
use crate::cli::report::note;
use crate::client::admin::lag::{Lags, name_of, offset_in, only_where};
use crate::client::{Admin, Group, GroupDescription, PartitionLag, Result, TopicPartition};
use crate::coordinator::lag::*;
use crate::kafka::protocol::messages::{LATEST, LagCause, TopicMetadata};
use crate::security::quota::{EntityName, QuotaType};

const WATCH_FOR: Duration = Duration::from_secs(6);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Each window over which traffic is counted is this many times the one before.
const WINDOW_STEP: u32 = 4;
/// Kafka's other quota that can slow a consumer.
const REQUEST_QUOTA: &str = "request_percentage";

/// One look at a group, and the clients with which to take more.
pub struct Watch<'a> {
    pub admin: &'a mut Admin,
    pub group: &'a mut Group,
    pub description: &'a GroupDescription,
    pub topics: &'a [TopicMetadata],
    pub lags: &'a Lags,
    /// If it may not, it gives only the causes that one look shows.
    pub may_wait: bool,
}

/// The partitions that stayed behind, each with whether its offset moved meanwhile.
type Late = BTreeMap<TopicPartition, bool>;

/// What the watch has found out.
#[derive(Default)]
struct Seen {
    late: Late,
    /// The name of the transaction at which each of some of those stands.
    transactions: BTreeMap<TopicPartition, String>,
    /// The records that each partition has taken lately, by topic.
    traffic: BTreeMap<String, Traffic>,
    /// The client ids that may have a quota, or `None` if any may.
    throttled_ids: Option<BTreeSet<String>>,
}

impl Watch<'_> {
    pub async fn causes(mut self) -> Result<Vec<LagCause>> {
        let mut owners = HashMap::new();
        for (at, member) in self.description.members.iter().enumerate() {
            owners.extend(member.partitions.iter().flatten().map(|partition| (partition, at)));
        }
        let late = self.stay_behind(&owners).await?;
        let mut seen = Seen::default();
        if !late.is_empty() {
            let transactions = self.transactions(&late).await;
            let traffic = self.traffic(&late).await;
            seen = Seen { late, transactions, traffic, throttled_ids: self.throttled_ids().await };
        }

        let mut causes = Vec::new();
        for lags in Vec::from_iter(self.lags).chunk_by(|a, b| a.0.0 == b.0.0) {
            let topic = &lags[0].0.0;
            let traffic = seen.traffic.remove(topic).unwrap_or_default().into();
            let mut facts = Facts { threshold: DEFAULT_THRESHOLD, traffic, ..Facts::default() };
            let mut places = BTreeMap::new();
            for (partition, lag) in lags.iter().filter(|(_, lag)| lag.lag().is_some()) {
                let mut place_of = |member| {
                    *places.entry(member).or_insert_with(|| {
                        facts.consumers.push(self.consumer(member, &seen));
                        facts.consumers.len() - 1
                    })
                };
                let owner = match self.owner(partition, &owners) {
                    Owner::Consumer(at) => Owner::Consumer(place_of(Some(at))),
                    Owner::Unseen(_) => Owner::Unseen(place_of(None)),
                    other => other,
                };
                let backlog = (lag.lag() > Some(0)).then(|| seen.backlog(partition));
                let has_lost = lag.lost() > Some(0);
                facts.partitions.push(PartitionFacts {
                    index: partition.1,
                    owner,
                    has_lost,
                    backlog,
                });
            }
            causes
                .extend(judge(&facts, &[]).into_iter().map(|finding| finding.into_message(topic)));
        }
        Ok(causes)
    }

    /// A consumer is given by its place among the members.
    fn owner(&self, partition: &TopicPartition, owners: &HashMap<&TopicPartition, usize>) -> Owner {
        let GroupDescription { state, protocol_type, .. } = self.description;
        match owners.get(partition) {
            Some(at) => Owner::Consumer(*at),
            None if protocol_type.is_empty() => Owner::Unseen(0),
            None if state == "Empty" || state == "Stable" => Owner::Nobody,
            None => Owner::Undecided,
        }
    }

    /// A member, or else a consumer of which nothing is known.
    fn consumer(&self, member: Option<usize>, seen: &Seen) -> Consumer {
        let member = member.map(|at| &self.description.members[at]);
        let is_free = seen.throttled_ids.as_ref().is_some_and(|ids| {
            member.map_or(ids.is_empty(), |member| !ids.contains(&member.client_id))
        });
        Consumer {
            id: member.map(|member| member.id.clone()).unwrap_or_default(),
            client_id: member.map(|member| member.client_id.clone()).unwrap_or_default(),
            throttling: if is_free { Throttling::NoQuota } else { Throttling::Unknown },
            ..Consumer::default()
        }
    }

    /// Watches the partitions in which an old record waits, until none does or the time is up.
    async fn stay_behind(&mut self, owners: &HashMap<&TopicPartition, usize>) -> Result<Late> {
        let mut goals = BTreeMap::new();
        let may_be_read = |partition| self.owner(partition, owners) != Owner::Nobody;
        let behind = self.lags.iter().filter(|(_, lag)| lag.lag() > Some(0));
        let behind = Vec::from_iter(behind.filter(|(partition, _)| may_be_read(partition)));
        if !behind.is_empty() {
            let topics = only_where(self.topics, self.lags, |lag| lag.lag() > Some(0));
            let (young, _) = self.admin.offsets_of(&topics, ago(DEFAULT_THRESHOLD), 0).await;
            for (partition, lag) in behind {
                // A partition that has no young record is left out of the answer.
                let old_end = offset_in(&young, partition).or(lag.end).min(lag.end);
                goals.extend(
                    old_end.filter(|_| lag.next_record() < old_end).map(|end| (partition, end)),
                );
            }
        }
        if !goals.is_empty() && !self.may_wait {
            let seconds = DEFAULT_THRESHOLD.as_secs();
            note(format_args!(
                "records over {seconds} s old are waiting; add --wait to look for the cause"
            ));
            goals.clear();
        }
        if !goals.is_empty() && std::io::stderr().is_terminal() {
            note(format_args!("watching the group for up to {} s", WATCH_FOR.as_secs()));
        }
        let began = Instant::now();
        let mut commits = BTreeMap::new();
        while !goals.is_empty() && began.elapsed() < WATCH_FOR {
            sleep(POLL_INTERVAL).await;
            commits = self.group.commits().await?;
            goals.retain(|partition, goal| {
                commits.get(*partition).is_some_and(|now| now.offset < *goal)
            });
        }
        let has_moved =
            |partition| self.lags[partition].next_record() < Some(commits[partition].offset);
        Ok(goals.into_keys().map(|partition| (partition.clone(), has_moved(partition))).collect())
    }

    /// A transaction has an empty name if this user may not ask for it.
    async fn transactions(&mut self, late: &Late) -> BTreeMap<TopicPartition, String> {
        let is_held =
            |lag: &PartitionLag| lag.lag() > Some(0) && lag.next_record() == lag.last_stable;
        let held = late
            .iter()
            .filter(|(partition, has_moved)| !**has_moved && is_held(&self.lags[*partition]));
        let mut names =
            BTreeMap::from_iter(held.map(|(partition, _)| (partition.clone(), String::new())));
        if names.is_empty() {
            return names;
        }
        let (mut producers, _) =
            self.admin.describe_producers(&only_where(self.topics, self.lags, is_held)).await;
        producers.retain(|producer| {
            let lag = self.lags.get(&(producer.topic.clone(), producer.partition));
            lag.is_some_and(|lag| producer.open_from() == lag.last_stable)
        });
        let ids = self.admin.coordinated(&producers).await.unwrap_or_default();
        for (at, producer) in producers.into_iter().enumerate() {
            let name = ids.get(at).cloned().flatten();
            if let Some(unnamed) = names.get_mut(&(producer.topic, producer.partition)) {
                *unnamed = name.unwrap_or_else(|| format!("producer {}", producer.state.id));
            }
        }
        names
    }

    /// Counts each partition's records over ever longer windows, until one reaches well beyond the
    /// oldest record that waits in the topic.
    async fn traffic(&mut self, late: &Late) -> BTreeMap<String, Traffic> {
        let mut waiting = BTreeMap::<&str, Vec<_>>::new();
        for (partition, _) in late.iter().filter(|(_, has_moved)| **has_moved) {
            waiting.entry(&partition.0).or_default().push(partition);
        }
        let mut topics = self.topics.to_vec();
        topics.retain(|topic| topic.partitions.len() > 1 && waiting.contains_key(name_of(topic)));
        let (ends, _) = self.admin.offsets_of(&topics, LATEST, 0).await;
        let mut traffic = BTreeMap::new();
        let mut reached = BTreeSet::new();
        let mut window = DEFAULT_THRESHOLD;
        while !topics.is_empty() {
            window *= WINDOW_STEP;
            let since = ago(window);
            let (starts, errors) = self.admin.offsets_of(&topics, since, 0).await;
            if !errors.is_empty() {
                break;
            }
            topics.retain(|topic| {
                let name = name_of(topic);
                if reached.contains(name) || since == Timestamp(0) {
                    let count = |index| {
                        let partition = (name.to_owned(), index);
                        let run = offset_in(&ends, &partition).zip(offset_in(&starts, &partition));
                        run.map_or(0.0, |(end, start)| (end - start).max(0) as f64)
                    };
                    traffic.insert(
                        name.to_owned(),
                        (0..topic.partitions.len() as i32).map(count).collect(),
                    );
                    return false;
                }
                let is_covered = |partition: &&TopicPartition| {
                    let start = offset_in(&starts, partition).unwrap_or(Offset::MAX);
                    Some(start)
                        <= self.lags[*partition].next_record().max(self.lags[*partition].start)
                };
                reached.extend(waiting[name].iter().all(is_covered).then(|| name.to_owned()));
                true
            });
        }
        traffic
    }

    /// A member's user is not known, so only a quota for some other client id is ruled out.
    async fn throttled_ids(&mut self) -> Option<BTreeSet<String>> {
        let mut quotas = self.admin.describe_client_quotas().await.ok()?;
        let slowing = [QuotaType::Fetch.key(), REQUEST_QUOTA];
        quotas.retain(|_, limits| slowing.iter().any(|key| limits.contains_key(*key)));
        let ids = quotas.into_keys().map(|entity| match entity.client {
            Some(EntityName::Exact(id)) => Some(id),
            _ => None,
        });
        ids.collect()
    }
}

impl Seen {
    /// The ages are the least that they can be.
    fn backlog(&self, partition: &TopicPartition) -> Backlog {
        let Some(&has_moved) = self.late.get(partition) else { return Backlog::default() };
        let age = DEFAULT_THRESHOLD + WATCH_FOR;
        let transaction = self.transactions.get(partition).cloned();
        Backlog {
            appended: age,
            readable: age,
            progress: has_moved.then_some(Progress { committed: WATCH_FOR, moved: WATCH_FOR }),
            transaction: transaction.map(|name| BlockingTransaction { name, opened: age }),
        }
    }
}

fn ago(time: Duration) -> Timestamp {
    Timestamp(SystemClock.now().0.saturating_sub(time.as_millis() as i64).max(0))
}
