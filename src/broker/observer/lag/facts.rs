//! Turns what the broker knows of a group into the facts that `coordinator/lag` judges.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::cases::{Case, held_since};
use super::measure::{GroupLag, PartitionLag};
use super::readers::{Fetches, Readers};
use crate::base::{Offset, PartitionId, Timestamp, Uuid};
use crate::broker::shard::{Delivery, FetchQuota, shortened};
use crate::catalog::Topic;
use crate::coordinator::ConsumerId;
use crate::coordinator::lag::*;

/// What the shards have told of all cases together.
pub struct Evidence<'a> {
    pub readers: &'a mut Readers,
    /// The name of the oldest open transaction in each partition where a group stands at one.
    pub transactions: BTreeMap<PartitionId, String>,
    pub now: Instant,
    pub time: Timestamp,
}

/// Who a partition's consumer is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reader {
    /// The member at this place in the group's report.
    Member(usize),
    /// The consumer that commits on this connection, and is no member.
    Standalone(ConsumerId),
    Unseen,
}

/// What is needed of a group for each of its topics.
pub struct GroupFacts<'a> {
    group: &'a GroupLag,
    /// The member that each assigned partition belongs to.
    members: FxHashMap<PartitionId, usize>,
    lags: FxHashMap<PartitionId, &'a PartitionLag>,
    /// How long ago each consumer last moved an offset.
    moved: BTreeMap<Reader, Duration>,
    awaited: Option<usize>,
}

impl<'a> GroupFacts<'a> {
    pub fn new(group: &'a GroupLag) -> Self {
        let mut members = FxHashMap::default();
        for (at, member) in group.consumers.members.iter().enumerate() {
            members.extend(member.partitions.iter().map(|id| (*id, at)));
        }
        let mut moved = BTreeMap::<_, Duration>::new();
        for lag in &group.partitions {
            let member = members.get(&lag.id).copied().map(Reader::Member);
            if let Some(reader) = member.or(lag.standalone.map(Reader::Standalone)) {
                let least = moved.entry(reader).or_insert(Duration::MAX);
                *least = lag.progress.moved.min(*least);
            }
        }
        let lags = group.partitions.iter().map(|lag| (lag.id, lag)).collect();
        let awaited = group.consumers.members.iter().position(|member| member.is_awaited);
        Self { group, members, lags, moved, awaited }
    }

    pub async fn judge<'b>(
        &self,
        cases: impl Iterator<Item = Case<'b>>,
        evidence: &mut Evidence<'_>,
    ) -> Findings {
        let last = self.group.consumers.last_findings.get(evidence.now);
        let mut all = Findings::new();
        for case in cases {
            let name = case.topic.name.clone();
            let previous = last.as_ref().and_then(|last| last.get(&name));
            let findings = judge(&self.facts(case, evidence), previous.map_or(&[], Vec::as_slice));
            all.extend((!findings.is_empty()).then_some((name, findings)));
            consume_budget().await;
        }
        all
    }

    fn facts(&self, case: Case<'_>, evidence: &mut Evidence<'_>) -> Facts {
        let Case { topic, lags, held_from_start, traffic, .. } = case;
        let report = &self.group.consumers;
        let mut consumers = Vec::new();
        let mut places = BTreeMap::new();
        let mut place_of = |reader, evidence: &mut Evidence<'_>| {
            *places.entry(reader).or_insert_with(|| {
                consumers.push(self.consumer(reader, topic.id, evidence)?);
                Some(consumers.len() - 1)
            })
        };

        let mut partitions = Vec::new();
        let committed = lags.iter().map(|lag| (lag.id.index, Some(lag)));
        for (index, lag) in committed.chain(held_from_start.into_iter().map(|index| (index, None)))
        {
            let id = PartitionId { topic: topic.id, index };
            let standalone = lag.and_then(|lag| lag.standalone);
            let owner = if let Some(&member) = self.members.get(&id) {
                place_of(Reader::Member(member), evidence).map(Owner::Consumer)
            } else if !report.members.is_empty() {
                // Under KIP-848 and cooperative assignors, a partition that changes hands has no
                // owner for a heartbeat or two.
                let is_settling = report.started < report.lag_threshold;
                (is_settling || report.rebalancing.is_some()).then_some(Owner::Undecided)
            } else if standalone.is_some() || report.has_only_offsets {
                let known = standalone.and_then(|by| place_of(Reader::Standalone(by), evidence));
                let unseen = || place_of(Reader::Unseen, evidence).map(Owner::Unseen);
                known.map(Owner::Consumer).or_else(unseen)
            } else {
                None
            };
            partitions.push(PartitionFacts {
                index,
                owner: owner.unwrap_or(Owner::Nobody),
                has_lost: lag.is_some_and(|lag| lag.gap > 0),
                backlog: self.backlog(topic, index, lag, evidence),
            });
        }
        let awaited = self.awaited.and_then(|member| place_of(Reader::Member(member), evidence));
        Facts {
            threshold: report.lag_threshold,
            commit_interval: report.commit_interval,
            awaited: awaited.zip(report.rebalancing),
            consumers,
            partitions,
            traffic,
        }
    }

    /// `lag` is `None` for a partition without an offset.
    fn backlog(
        &self,
        topic: &Topic,
        index: i32,
        lag: Option<&PartitionLag>,
        evidence: &Evidence<'_>,
    ) -> Option<Backlog> {
        let age = |time| evidence.time.duration_since(time);
        let offset = lag.map_or(Offset(0), |lag| lag.committed);
        let transaction = held_since(topic, index, offset).map(|since| {
            let name = evidence.transactions.get(&PartitionId { topic: topic.id, index });
            BlockingTransaction { name: name.cloned().unwrap_or_default(), opened: age(since) }
        });
        let Some(lag) = lag else {
            // Its position is unknown, so only the transaction can be held against it.
            return Some(Backlog { transaction, ..Backlog::default() });
        };
        if lag.records == 0 {
            return None;
        }
        let appended = Duration::from_millis(lag.millis.unwrap_or(0));
        let report = &self.group.consumers;
        let started = if report.rebalancing.is_some() { Duration::ZERO } else { report.started };
        let appended_at = Timestamp(evidence.time.0 - appended.as_millis() as i64);
        let readable = age(topic.partition(index)?.status.readable_at(appended_at)).min(started);
        Some(Backlog { appended, readable, progress: Some(lag.progress), transaction })
    }

    /// It is `None` if the reader is no member, and no connection of its reads the topic.
    fn consumer(
        &self,
        reader: Reader,
        topic: Uuid,
        evidence: &mut Evidence<'_>,
    ) -> Option<Consumer> {
        let moved = self.moved.get(&reader).copied().unwrap_or(Duration::MAX);
        let now = evidence.now;
        let readers = &mut evidence.readers;
        let consumer = match reader {
            Reader::Member(at) => {
                let member = &self.group.consumers.members[at];
                let seen = match readers.of_member(member, topic) {
                    Some(fetches) => self.unnamed(&fetches, now),
                    None => Consumer { has_stopped_fetching: true, ..Consumer::default() },
                };
                let [id, client_id] = [&member.id, &member.client_id]
                    .map(|name| shortened(name.as_bytes()).to_string());
                Consumer { id, client_id, ..seen }
            }
            Reader::Standalone(connection) => {
                let client = readers.connection(connection)?;
                let client_id = client.name.id.to_string();
                let id = format!("{client_id}@{}", client.address);
                Consumer { id, client_id, ..self.unnamed(&readers.beside(&client, topic)?, now) }
            }
            // It is only a guess that any of these reads for the group, so none is named.
            Reader::Unseen => {
                let fetches = readers.of_non_members(topic)?;
                let mut seen =
                    Consumer { has_stopped_fetching: false, ..self.unnamed(&fetches, now) };
                if fetches.quota().is_some() && !fetches.are_one_client {
                    seen.throttling = Throttling::Unknown;
                }
                seen
            }
        };
        Some(Consumer { moved, ..consumer })
    }

    fn unnamed(&self, fetches: &Fetches, now: Instant) -> Consumer {
        Consumer {
            has_stopped_fetching: !fetches.any_is_active,
            reads_committed: fetches.reads_committed,
            throttling: fetches
                .quota()
                .map_or(Throttling::NoQuota, |quota| self.throttling(quota, now)),
            ..Consumer::default()
        }
    }

    fn throttling(&self, quota: &FetchQuota, now: Instant) -> Throttling {
        let unprocessed = quota.deliveries.iter().find_map(|Delivery { partition, next, at }| {
            let lag =
                self.lags.get(partition).filter(|lag| lag.records > 0 && lag.committed < *next)?;
            Some(Unprocessed { delivered: now - *at, committed: lag.progress.committed })
        });
        Throttling::Quota { entity: quota.entity.to_string(), share: quota.share, unprocessed }
    }
}
