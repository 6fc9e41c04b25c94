//! Measures how fast each member of a group works, from its commits, for the planner.
//!
//! Fetches run ahead of processing, and a consumer that has caught up only shows its producers'
//! rate. So a member's capacity is measured from one commit to the next, and only while it has a
//! backlog: one of its partitions must still be short of where that partition ended at the earlier
//! commit.
//!
//! For example, a member commits offset 100 when the log ends at 1,000, and 150 a second later. It
//! had more to do all that second, so it manages 50 records a second. Had it committed 1,000, it
//! might have been idle for part of the second, and the interval would not count.
//!
//! Such intervals are summed into a *period*. The backlog must also last through the whole period,
//! since a member that commits its partitions in turn is always a few records behind on one of
//! them. And it must be in a partition whose offset has moved in the period, since a member that has
//! paused a partition does no work on it, however many records wait there.
//!
//! Apart from that, all of a member's work is summed as its throughput, with or without a backlog.
//! That shows the least that the member can do.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tokio::time::Instant;

use super::limits::ENTRY_BYTES;
use crate::base::{Offset, PartitionId};
use crate::coordinator::{CoordinatorContext, Headroom};
use crate::storage::Bounds;

/// A consumer outside the group never says that it has left, so it is forgotten after this long
/// without a commit. This is Kafka's default `max.poll.interval.ms`.
const STANDALONE_TIMEOUT: Duration = Duration::from_secs(300);
/// What the two tables take as soon as each has an entry.
const SMALLEST_TABLES_BYTES: usize = 768;

/// Tells a group's consumers apart: a hash of a member's id, or the connection of a consumer that
/// is no member. Two that collide only spoil an estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(pub u64);

impl ConsumerId {
    pub fn member(member_id: impl AsRef<str>) -> Self {
        Self(FxBuildHasher.hash_one(member_id.as_ref()))
    }
}

/// A consumer between two rebalances. The epoch is negative for one that is no member.
#[derive(Clone, Copy, PartialEq)]
pub struct MemberEpoch {
    pub id: ConsumerId,
    pub epoch: i32,
}

/// An offset that is being committed, with its partition's bounds at that moment.
pub struct ConsumerPosition {
    pub partition: PartitionId,
    pub offset: Offset,
    pub bounds: Bounds,
}

/// The records that a member got through between two commits, and how long that took.
#[derive(Debug, PartialEq)]
pub struct WorkPeriod {
    pub time: Duration,
    pub ranges: Vec<(PartitionId, Range<Offset>)>,
}

/// What a group has done since the planner last asked.
#[derive(Debug, Default, PartialEq)]
pub struct GroupActivity {
    /// Whether any committed offset has changed, or may have without being measured.
    pub has_moved: bool,
    pub has_members: bool,
    /// Whether every member has run out of backlog since its last period.
    pub keeps_up: bool,
    /// Each member's work under backlog, if it has completed a period.
    pub under_backlog: Vec<(ConsumerId, Option<WorkPeriod>)>,
    /// All of each member's work, if that has lasted long enough.
    pub throughputs: Vec<(ConsumerId, Option<WorkPeriod>)>,
}

#[derive(Default)]
pub struct ThroughputTracker {
    members: FxHashMap<ConsumerId, MemberTimes>,
    commits: FxHashMap<PartitionId, LastCommit>,
    has_moved: bool,
}

/// How long a member has worked, since the rebalance that gave it this epoch.
struct MemberTimes {
    epoch: i32,
    /// The number of the present period. Records of an earlier one do not count in it.
    period: u64,
    /// The time spent under backlog in this period.
    backlog_time: Duration,
    last_commit: Instant,
    /// How many of its partitions had a backlog at their last commit.
    behind: usize,
    has_caught_up: bool,
    /// From the commit at which its throughput was last reported to the last one that moved an
    /// offset.
    busy: Range<Instant>,
}

/// A partition's last commit, and the records that led up to it.
struct LastCommit {
    by: MemberEpoch,
    offset: Offset,
    /// The end of what there was to read at the time.
    end: Offset,
    period: u64,
    /// The records got through in that period.
    period_records: i64,
    /// Where the partition ended when that period began.
    period_goal: Offset,
    /// The records got through since the member's throughput was last reported.
    unreported_records: i64,
}

/// The sum of one member's partitions.
#[derive(Default)]
struct MemberTotals {
    behind: usize,
    has_had_backlog: bool,
    under_backlog: Vec<(PartitionId, Range<Offset>)>,
    unreported: Vec<(PartitionId, Range<Offset>)>,
}

/// What the time since a member's last commit is good for. The worst of its partitions decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Interval {
    Counted,
    /// A partition has no earlier commit to count from.
    Skipped,
    /// An offset was reset, or its records were deleted.
    Broken,
}

impl LastCommit {
    fn is_behind(&self) -> bool {
        self.offset < self.end
    }

    /// The range of the last `records` before the offset.
    fn last(&self, records: i64) -> Range<Offset> {
        self.offset + -records..self.offset
    }
}

impl MemberTimes {
    fn new(epoch: i32, now: Instant) -> Self {
        let (period, backlog_time, behind, has_caught_up) = Default::default();
        let busy = now..now;
        Self { epoch, period, backlog_time, last_commit: now, behind, has_caught_up, busy }
    }

    fn busy_time(&self) -> Duration {
        self.busy.end - self.busy.start
    }

    /// Starts the next period, and returns the time under backlog of the one that ends.
    fn end_period(&mut self) -> Duration {
        self.period += 1;
        std::mem::take(&mut self.backlog_time)
    }
}

impl ThroughputTracker {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn footprint(&self) -> usize {
        let tables = if self.is_empty() { 0 } else { SMALLEST_TABLES_BYTES };
        tables + (self.members.len() + self.commits.len()) * ENTRY_BYTES
    }

    /// Records one commit, in time proportional to its size, however many partitions the member
    /// has. When memory is short, it tracks no new members or partitions.
    pub fn record(
        &mut self,
        cx: CoordinatorContext<'_>,
        by: MemberEpoch,
        new: &[ConsumerPosition],
    ) {
        let Headroom { measures_members, measures_others, .. } = cx.headroom;
        let may_grow = if by.epoch < 0 { measures_others } else { measures_members };
        if !may_grow && !self.members.contains_key(&by.id) {
            // Otherwise the planner would take the group for stuck.
            self.has_moved |= !new.is_empty();
            return;
        }
        let member =
            self.members.entry(by.id).or_insert_with(|| MemberTimes::new(by.epoch, cx.now));
        if member.epoch != by.epoch {
            *member = MemberTimes::new(by.epoch, cx.now);
        }

        let mut interval = Interval::Counted;
        let mut has_moved = false;
        let mut has_backlog = false;
        for &ConsumerPosition { partition, offset, bounds } in new {
            let last = self.commits.get(&partition);
            self.has_moved |= last.is_none_or(|last| last.offset != offset);
            let Some(last) = last.filter(|last| last.by == by) else {
                interval = interval.max(Interval::Skipped);
                continue;
            };
            has_moved |= offset != last.offset;
            has_backlog |= offset < last.end;
            member.behind = member.behind.saturating_sub(last.is_behind().into());
            let skips_deleted = offset != last.offset && last.offset < bounds.start;
            if offset < last.offset || offset > bounds.high_watermark || skips_deleted {
                interval = Interval::Broken;
            }
        }
        // `behind` now counts only the partitions that this commit does not name.
        has_backlog |= member.behind > 0;

        let is_counted = interval == Interval::Counted && has_backlog;
        if is_counted && has_moved {
            member.backlog_time += cx.now - member.last_commit;
        } else if !is_counted && interval != Interval::Skipped {
            member.end_period();
            member.has_caught_up = interval == Interval::Counted;
        }
        // If nothing has moved, the work under way will show in a later commit, so its time runs
        // on.
        if has_moved || !is_counted {
            member.last_commit = cx.now;
        }
        if has_moved {
            member.busy.end = cx.now;
        }

        for &ConsumerPosition { partition, offset, bounds } in new {
            let last = self.commits.get(&partition);
            if last.is_none() && !may_grow {
                continue;
            }
            let last = last.filter(|last| last.by == by);
            let records = last.map_or(0, |last| (offset - last.offset).max(0));
            // Markers are no backlog, and nor is what an open transaction holds back.
            let end = bounds.records_end.min(bounds.last_stable);
            let (earlier_records, period_goal) = match last {
                Some(last) if last.period == member.period => {
                    (last.period_records, last.period_goal)
                }
                Some(last) if is_counted => (0, last.end),
                _ => (0, end),
            };
            let unbroken = last.filter(|_| interval != Interval::Broken);
            let commit = LastCommit {
                by,
                offset,
                end,
                period: member.period,
                period_records: earlier_records + if is_counted { records } else { 0 },
                period_goal,
                unreported_records: unbroken.map_or(0, |last| last.unreported_records + records),
            };
            member.behind += usize::from(commit.is_behind());
            self.commits.insert(partition, commit);
        }
    }

    /// Reports the periods that have lasted `at_least`. It also forgets deleted topics, and the
    /// consumers that have gone, given the group's present `members`. When memory is nearly full, it
    /// forgets them all.
    pub fn take(
        &mut self,
        cx: CoordinatorContext<'_>,
        at_least: Duration,
        members: &FxHashSet<ConsumerId>,
    ) -> GroupActivity {
        self.members.retain(|id, member| match member.epoch {
            _ if cx.headroom.stops_measuring => false,
            ..0 => members.is_empty() && cx.now - member.last_commit < STANDALONE_TIMEOUT,
            0.. => members.contains(id),
        });
        let mut totals = FxHashMap::<ConsumerId, MemberTotals>::default();
        self.commits.retain(|&partition, commit| {
            let exists = cx.catalog.topic_by_id(partition.topic).is_some();
            let is_current = |member: &&MemberTimes| exists && member.epoch == commit.by.epoch;
            let Some(member) = self.members.get(&commit.by.id).filter(is_current) else {
                return false;
            };
            let total = totals.entry(commit.by.id).or_default();
            total.behind += usize::from(commit.is_behind());
            if commit.period == member.period && commit.period_records > 0 {
                total.has_had_backlog |= commit.offset < commit.period_goal;
                total.under_backlog.push((partition, commit.last(commit.period_records)));
            }
            if commit.unreported_records > 0 && member.busy_time() >= at_least {
                total.unreported.push((partition, commit.last(commit.unreported_records)));
                commit.unreported_records = 0;
            }
            true
        });
        self.members.retain(|id, _| totals.contains_key(id));
        self.members.shrink_to(2 * self.members.len());
        self.commits.shrink_to(2 * self.commits.len());

        let mut activity = GroupActivity {
            has_moved: std::mem::take(&mut self.has_moved),
            has_members: !members.is_empty(),
            keeps_up: !self.members.is_empty(),
            ..GroupActivity::default()
        };
        for (&id, member) in &mut self.members {
            let total = totals.remove(&id).unwrap_or_default();
            member.behind = total.behind;
            let all_work = WorkPeriod { time: member.busy_time(), ranges: total.unreported };
            if all_work.time >= at_least {
                member.busy.start = member.busy.end;
            }
            activity.throughputs.push((id, (!all_work.ranges.is_empty()).then_some(all_work)));
            let mut period = None;
            if member.backlog_time >= at_least && !total.under_backlog.is_empty() {
                member.has_caught_up = !total.has_had_backlog;
                period =
                    Some(WorkPeriod { time: member.end_period(), ranges: total.under_backlog });
            }
            activity.under_backlog.push((id, period.filter(|_| total.has_had_backlog)));
            activity.keeps_up &= member.has_caught_up;
        }
        activity
    }

    /// Each partition whose last commit came from a consumer outside the group, with that consumer.
    pub fn standalone_owners(&self) -> BTreeMap<PartitionId, ConsumerId> {
        // This leaves out a tool that resets offsets, which commits only once.
        let is_working = |member: &MemberTimes| {
            member.epoch < 0 && (member.period > 0 || !member.backlog_time.is_zero())
        };
        let owners = self.commits.iter().map(|(partition, commit)| (*partition, commit.by.id));
        owners.filter(|(_, id)| self.members.get(id).is_some_and(is_working)).collect()
    }
}
