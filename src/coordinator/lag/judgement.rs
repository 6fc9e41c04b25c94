//! The rules by which a partition's lag gets a cause.
//!
//! Lag alone does not show that a consumer is behind: one that commits every minute has up to a
//! minute of it. So a consumer is *late* only in one of two ways.
//!
//! - Its last commit left a record that had already waited for the threshold and a commit interval.
//! - It has committed nothing for the threshold and two commit intervals, while a record waited.
//!
//! With a threshold of 10 s and a commit every 5 s, a commit at 12:00:30 is late if it leaves a
//! record from before 12:00:15. Otherwise the consumer is not late until 12:00:50, and then only if
//! it has not committed again.
//!
//! The last findings keep a cause steady. A partition that has one keeps it down to half of the
//! threshold, and through a rebalance, until its new owner has had the time to show its own pace.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::facts::*;
use super::finding::{Cause, Finding, Reason};

/// The default of `sapwood.groups.lag.threshold.ms`.
pub const DEFAULT_THRESHOLD: Duration = Duration::from_secs(10);
/// Until a group's commit interval has been seen, a consumer that goes on fetching may be silent
/// for this many thresholds. By default that outlasts the 60 s after which Kafka Connect commits.
const THRESHOLDS_FOR_FIRST_COMMIT: u32 = 7;
/// A quota is the cause if the consumer waits for it at least this share of the time.
const THROTTLED_SHARE: f64 = 0.5;
/// Hot partitions are the cause only if they bring at least this share of their consumer's records.
const HOT_SHARE: f64 = 0.5;
/// A partition with this share of another's traffic is about as busy.
const COMPARABLE_TRAFFIC: f64 = 2.0 / 3.0;

/// A reason, its subject and the consumer's client id.
type Verdict = (Reason, String, String);

/// Whether a consumer can be late with a record that was `appended` this long ago. If it cannot,
/// [`Facts::traffic`] is not needed.
pub fn may_be_late(appended: Duration, threshold: Duration) -> bool {
    appended >= threshold / 2
}

/// Says why a group is behind in a topic, given the `previous` findings for both. The result is in
/// the order of the causes, and is empty if the group keeps up.
pub fn judge(facts: &Facts, previous: &[Finding]) -> Vec<Finding> {
    let mut judge = Judge { facts, previous: BTreeMap::new(), hot_from: None };
    let mut lost_before = BTreeSet::<i32>::new();
    for finding in previous {
        if finding.reason == Reason::RecordsLost {
            lost_before.extend(&finding.partitions);
        } else {
            judge.previous.extend(finding.partitions.iter().map(|index| (*index, finding)));
        }
    }
    judge.hot_from = judge.least_hot_traffic();

    let mut findings = BTreeMap::<_, Finding>::new();
    let mut add = |(reason, subject, client_id): Verdict, index| {
        let key = (reason.cause().ok_or(reason), subject.clone(), client_id.clone());
        let new = || Finding { reason, subject, client_id, partitions: Vec::new() };
        let finding = findings.entry(key).or_insert_with(new);
        finding.reason = finding.reason.min(reason);
        finding.partitions.push(index);
    };
    let mut verdicts = Vec::from_iter(facts.partitions.iter().map(|one| judge.partition(one)));
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for (partition, verdict) in facts.partitions.iter().zip(&mut verdicts) {
        if let Owner::Consumer(_) | Owner::Unseen(_) = partition.owner {
            by_owner.entry(partition.owner).or_default().push((partition, verdict));
        }
    }
    by_owner.into_values().for_each(|owned| judge.blame_hot_partitions(owned));
    for (partition, verdict) in facts.partitions.iter().zip(verdicts) {
        // A running consumer skips what was deleted within seconds. The loss stays a cause for as
        // long as that consumer is late, since more is then likely to go.
        let is_still_losing = verdict.is_some() && lost_before.contains(&partition.index);
        if partition.has_lost || is_still_losing {
            add(without_subject(Reason::RecordsLost), partition.index);
        }
        verdict.into_iter().for_each(|verdict| add(verdict, partition.index));
    }
    findings.into_values().collect()
}

fn without_subject(reason: Reason) -> Verdict {
    (reason, String::new(), String::new())
}

struct Judge<'a> {
    facts: &'a Facts,
    /// Each partition's previous finding, other than a loss.
    previous: BTreeMap<i32, &'a Finding>,
    /// The traffic from which a partition is hot, if any is.
    hot_from: Option<f64>,
}

impl Judge<'_> {
    /// The partition's verdict, which is its previous one while it changes hands.
    fn partition(&self, partition: &PartitionFacts) -> Option<Verdict> {
        let backlog = partition.backlog.as_ref()?;
        let fresh = self.afresh(partition, backlog);
        let Some(&previous) = self.previous.get(&partition.index) else { return fresh };

        let Facts { threshold, .. } = *self.facts;
        let grace = match partition.owner {
            Owner::Nobody => threshold,
            _ => 2 * (threshold + self.commit_interval()),
        };
        let is_changing_hands = backlog.readable < grace.min(backlog.appended)
            && may_be_late(backlog.appended, threshold);
        let may_still_apply = match previous.reason {
            Reason::NoMember => false,
            Reason::OpenTransaction => backlog.transaction.is_some(),
            reason => reason.cause().is_some(),
        };
        let is_from_the_change = fresh.as_ref().is_none_or(|(reason, ..)| {
            matches!(reason, Reason::NoMember | Reason::DelaysRebalance | Reason::Rebalancing)
        });
        if is_changing_hands && may_still_apply && is_from_the_change {
            return Some((previous.reason, previous.subject.clone(), previous.client_id.clone()));
        }
        fresh
    }

    /// What the present facts say of the partition.
    fn afresh(&self, partition: &PartitionFacts, backlog: &Backlog) -> Option<Verdict> {
        let Facts { threshold, consumers, awaited, .. } = self.facts;
        if let Some((member, waited)) = *awaited
            && waited.min(backlog.appended) >= *threshold
            && backlog
                .progress
                .is_some_and(|last| last.moved >= *threshold + self.commit_interval())
        {
            let Consumer { id, client_id, .. } = consumers[member].clone();
            return Some((Reason::DelaysRebalance, id, client_id));
        }
        let consumer = match partition.owner {
            Owner::Nobody => return Some(without_subject(Reason::NoMember)),
            Owner::Undecided if self.previous_cause(partition.index) == Some(Cause::NoMember) => {
                return Some(without_subject(Reason::NoMember));
            }
            Owner::Undecided => {
                return (backlog.appended >= *threshold)
                    .then(|| without_subject(Reason::Rebalancing));
            }
            Owner::Consumer(at) | Owner::Unseen(at) => &consumers[at],
        };
        let (reason, subject) = self.blame(partition, backlog, consumer)?;
        Some((reason, subject, consumer.client_id.clone()))
    }

    /// Why a partition that `consumer` reads is behind, with the subject.
    fn blame(
        &self,
        partition: &PartitionFacts,
        backlog: &Backlog,
        consumer: &Consumer,
    ) -> Option<(Reason, String)> {
        let previous = self.previous_cause(partition.index);
        let was_late = previous.is_some_and(|cause| cause != Cause::NoMember);
        let threshold = self.threshold(was_late);

        if let Some(transaction) = &backlog.transaction
            && consumer.reads_committed != Some(false)
        {
            // If it might read uncommitted records, it needs the time to commit past this point.
            let doubt = consumer.reads_committed.map_or(self.commit_interval(), |_| Duration::ZERO);
            let is_long = transaction.opened >= threshold + doubt;
            return is_long.then(|| (Reason::OpenTransaction, transaction.name.clone()));
        }
        let Some(Progress { committed, moved }) = backlog.progress else {
            let is_old = backlog.readable >= threshold;
            return is_old.then(|| (Reason::NoCommitSeen, consumer.id.clone()));
        };
        if !self.is_late(backlog.readable, committed, consumer, threshold) {
            return None;
        }

        let silence_limit = self.silence_limit(consumer);
        let stands_still = backlog.readable.min(moved) >= silence_limit;
        match &consumer.throttling {
            _ if stands_still && matches!(partition.owner, Owner::Unseen(_)) => {
                return Some((Reason::NoMember, String::new()));
            }
            Throttling::Unknown => return Some((Reason::SlowOrThrottled, consumer.id.clone())),
            Throttling::Quota { entity, .. } if self.waits_for_quota(consumer, previous) => {
                return Some((Reason::Quota, entity.clone()));
            }
            Throttling::Quota { .. } | Throttling::NoQuota => {}
        }

        let reason = if !stands_still {
            Reason::Slow
        } else if consumer.moved >= silence_limit {
            Reason::Stuck
        } else {
            Reason::Paused
        };
        Some((reason, consumer.id.clone()))
    }

    /// Takes all of one consumer's partitions. If it is swamped by hot ones, it falls behind in its
    /// others too, and is not slow.
    ///
    /// Java's consumer works through what it has fetched of one partition before it turns to the
    /// next. So the others may be late before the hot one is, and any of them may stand still for a
    /// while.
    fn blame_hot_partitions(&self, owned: Vec<(&PartitionFacts, &mut Option<Verdict>)>) {
        let is_working =
            owned.iter().any(|(_, verdict)| matches!(verdict, Some((Reason::Slow, ..))));
        let was_hot = |index| self.previous_cause(index) == Some(Cause::HotPartition);
        let mut hot = BTreeSet::new();
        for (PartitionFacts { index, backlog, .. }, verdict) in &owned {
            let is_worked_on = match verdict {
                None | Some((Reason::Slow, ..)) => true,
                Some((Reason::Paused, ..)) => is_working,
                Some(_) => false,
            };
            let has_waited = backlog
                .as_ref()
                .is_some_and(|backlog| may_be_late(backlog.readable, self.facts.threshold));
            if is_worked_on && has_waited && self.is_hot(*index, was_hot(*index)) {
                hot.insert(*index);
            }
        }
        let Some(&first) = hot.first() else { return };
        let hot_load: f64 = hot.iter().map(|index| self.traffic(*index)).sum();
        let load: f64 = owned.iter().map(|(partition, _)| self.traffic(partition.index)).sum();
        let least = if was_hot(first) { HOT_SHARE / 2.0 } else { HOT_SHARE };
        if hot_load < least * load {
            return;
        }
        for (partition, verdict) in owned {
            if let Some((reason @ (Reason::Slow | Reason::Paused), subject, _)) = verdict {
                *reason = Reason::HotPartition;
                *subject = hot.get(&partition.index).unwrap_or(&first).to_string();
            }
        }
    }

    /// Whether `consumer` is throttled much of the time, and keeps up with what it is sent.
    fn waits_for_quota(&self, consumer: &Consumer, previous: Option<Cause>) -> bool {
        let Throttling::Quota { share, unprocessed, .. } = consumer.throttling else {
            return false;
        };
        let was_throttled = previous == Some(Cause::Quota);
        let least = if was_throttled { THROTTLED_SHARE / 2.0 } else { THROTTLED_SHARE };
        let was_slow = matches!(previous, Some(Cause::SlowMember | Cause::HotPartition));
        let has_enough_to_do = unprocessed.is_some_and(|Unprocessed { delivered, committed }| {
            self.is_late(delivered, committed, consumer, self.threshold(was_slow))
        });
        share >= least && !has_enough_to_do
    }

    /// Whether `consumer` is late with a record that it has been able to read for `waited`.
    fn is_late(
        &self,
        waited: Duration,
        committed: Duration,
        consumer: &Consumer,
        threshold: Duration,
    ) -> bool {
        waited.saturating_sub(committed) >= threshold + self.commit_interval()
            || waited.min(committed) >= self.silence_limit(consumer)
    }

    /// How long `consumer` may go without a commit while records wait.
    fn silence_limit(&self, consumer: &Consumer) -> Duration {
        let Facts { threshold, commit_interval, .. } = *self.facts;
        match commit_interval {
            Some(interval) => threshold + 2 * interval,
            None if consumer.has_stopped_fetching => threshold,
            None => threshold * THRESHOLDS_FOR_FIRST_COMMIT,
        }
    }

    fn previous_cause(&self, index: i32) -> Option<Cause> {
        self.previous.get(&index)?.reason.cause()
    }

    fn threshold(&self, was_exceeded: bool) -> Duration {
        if was_exceeded { self.facts.threshold / 2 } else { self.facts.threshold }
    }

    fn commit_interval(&self) -> Duration {
        self.facts.commit_interval.unwrap_or_default()
    }

    fn traffic(&self, index: i32) -> f64 {
        self.facts.traffic.of(index)
    }

    fn is_hot(&self, index: i32, was_hot: bool) -> bool {
        let traffic = self.traffic(index);
        self.hot_from.is_some_and(|least| traffic >= least)
            || (was_hot && traffic * COMPARABLE_TRAFFIC > self.facts.traffic.mean())
    }

    /// If the planner finds a hot key, each partition that is about as busy as that one is hot. But
    /// traffic is no excuse if the group keeps up with about as much in another partition.
    fn least_hot_traffic(&self) -> Option<f64> {
        let busiest = self.facts.traffic.hottest()?;
        let keeps_up = |partition: &&PartitionFacts| {
            let waited = partition.backlog.as_ref().map(|backlog| backlog.appended);
            waited.is_none_or(|waited| waited < self.facts.threshold / 2 + self.commit_interval())
        };
        let kept_up = self.facts.partitions.iter().filter(keeps_up);
        let most_kept_up =
            kept_up.map(|partition| self.traffic(partition.index)).fold(0.0, f64::max);
        Some((busiest * COMPARABLE_TRAFFIC).max(most_kept_up / COMPARABLE_TRAFFIC))
    }
}
