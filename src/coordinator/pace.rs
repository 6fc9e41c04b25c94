//! How fast each member of a group works, for the planner.
//!
//! Fetches run ahead of processing, and a consumer that has caught up only shows its producers'
//! rate. So what counts is the way from one commit to the next, and only if the member had more to
//! do all the while: one of its partitions is still short of where it ended at the earlier commit.
//! That must hold for each interval, and for the whole stretch that they are summed into: a member
//! that commits its partitions in turn is always a few records behind on one of them.
//!
//! Apart from that, all of a member's work is summed as its throughput, with or without a backlog.
//! It shows the least that the member can do.

use std::hash::BuildHasher;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tokio::time::Instant;

use super::limits::ENTRY_BYTES;
use crate::base::{Offset, PartitionId};
use crate::storage::Bounds;

/// A consumer outside the group never says that it has left. This is Kafka's default
/// `max.poll.interval.ms`.
const STANDALONE_SILENCE: Duration = Duration::from_secs(300);

/// Tells a group's consumers apart. Two that collide only spoil an estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Committer(pub u64);

impl Committer {
    pub fn member(id: &str) -> Self {
        Self(FxBuildHasher.hash_one(id))
    }
}

/// One partition's part of a commit.
pub struct Step {
    pub partition: PartitionId,
    pub offset: Offset,
    pub bounds: Bounds,
}

/// What a member did between two commits.
#[derive(Debug, PartialEq)]
pub struct Stretch {
    pub time: Duration,
    pub ranges: Vec<(PartitionId, Range<Offset>)>,
}

/// What a group has done since it was last asked.
#[derive(Debug, Default, PartialEq)]
pub struct Effort {
    pub has_moved: bool,
    pub has_members: bool,
    /// Every member has run out of backlog since its last stretch.
    pub keeps_up: bool,
    /// Each member's work under backlog.
    pub members: Vec<(Committer, Option<Stretch>)>,
    /// All of each member's work.
    pub throughputs: Vec<(Committer, Option<Stretch>)>,
}

#[derive(Default)]
pub struct Pace {
    tracks: FxHashMap<Committer, Track>,
    marks: FxHashMap<PartitionId, Mark>,
    has_moved: bool,
}

/// A member, since the rebalance that gave it this epoch.
struct Track {
    epoch: i32,
    /// Marks of an earlier stretch count for nothing in this one.
    stretch: u64,
    /// Under backlog, in this stretch.
    time: Duration,
    last_commit: Instant,
    /// How many of its marks are.
    behind: usize,
    has_run_dry: bool,
    /// From the commit at which its throughput was last handed over to the last one that moved.
    busy: Range<Instant>,
}

/// A partition's last commit.
struct Mark {
    by: (Committer, i32),
    offset: Offset,
    /// Of what there was to read.
    end: Offset,
    stretch: u64,
    /// In that stretch.
    records: i64,
    /// Where the partition ended when that stretch began.
    goal: Offset,
    /// The records that led up to `offset` since its member's throughput was last handed over.
    passed: i64,
}

/// A member's marks, taken together.
#[derive(Default)]
struct Tally {
    behind: usize,
    has_had_backlog: bool,
    ranges: Vec<(PartitionId, Range<Offset>)>,
    passed: Vec<(PartitionId, Range<Offset>)>,
}

/// What the time since a member's last commit is good for. The worst of its partitions decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Interval {
    Counted,
    /// A partition has no earlier commit to count from.
    Skipped,
    /// An offset was reset.
    Broken,
}

impl Mark {
    fn after(
        last: Option<&Self>,
        &Step { offset, bounds, .. }: &Step,
        (by, stretch): ((Committer, i32), u64),
        is_counted: bool,
    ) -> Self {
        // Markers are no backlog, and nor is what an open transaction holds back.
        let end = bounds.records_end.min(bounds.last_stable);
        let (records, goal) = match last {
            Some(last) if last.stretch == stretch => (last.records, last.goal),
            Some(last) if is_counted => (0, last.end),
            _ => (0, end),
        };
        let more = last.filter(|_| is_counted).map_or(0, |last| (offset - last.offset).max(0));
        Self { by, offset, end, stretch, records: records + more, goal, passed: 0 }
    }

    fn has_been_behind_throughout(&self, stretch: u64) -> bool {
        if self.stretch == stretch { self.offset < self.goal } else { self.is_behind() }
    }

    fn is_behind(&self) -> bool {
        self.offset < self.end
    }
}

impl Track {
    fn new(epoch: i32, now: Instant) -> Self {
        let (stretch, time, behind, has_run_dry) = Default::default();
        Self { epoch, stretch, time, last_commit: now, behind, has_run_dry, busy: now..now }
    }

    fn busy_time(&self) -> Duration {
        self.busy.end - self.busy.start
    }

    fn start_anew(&mut self) -> Duration {
        self.stretch += 1;
        std::mem::take(&mut self.time)
    }
}

impl Pace {
    pub fn footprint(&self) -> usize {
        (self.tracks.len() + self.marks.len()) * ENTRY_BYTES
    }

    /// Takes time in proportion to the commit, however many partitions the member has. Without
    /// `has_room`, it takes on no more members or partitions.
    pub fn note(&mut self, now: Instant, by: (Committer, i32), steps: &[Step], has_room: bool) {
        if !has_room && !self.tracks.contains_key(&by.0) {
            return;
        }
        let track = self.tracks.entry(by.0).or_insert_with(|| Track::new(by.1, now));
        if track.epoch != by.1 {
            *track = Track::new(by.1, now);
        }

        let (mut interval, mut has_moved, mut has_backlog) = (Interval::Counted, false, false);
        for Step { partition, offset, bounds } in steps {
            let mark = self.marks.get(partition);
            self.has_moved |= mark.is_none_or(|it| it.offset != *offset);
            let Some(mark) = mark.filter(|it| it.by == by) else {
                interval = interval.max(Interval::Skipped);
                continue;
            };
            has_moved |= *offset != mark.offset;
            has_backlog |= *offset < mark.end;
            track.behind = track.behind.saturating_sub(mark.is_behind().into());
            let is_overtaken = *offset != mark.offset && mark.offset < bounds.start;
            if *offset < mark.offset || *offset > bounds.high_watermark || is_overtaken {
                interval = Interval::Broken;
            }
        }
        // What is left of the count are the partitions that this commit does not name.
        has_backlog |= track.behind > 0;

        match interval {
            // The work under way will show in a later commit, so its time runs on.
            Interval::Counted if has_backlog && !has_moved => {}
            Interval::Counted if has_backlog => {
                track.time += now - std::mem::replace(&mut track.last_commit, now);
            }
            Interval::Skipped => track.last_commit = now,
            Interval::Counted | Interval::Broken => {
                track.start_anew();
                (track.last_commit, track.has_run_dry) = (now, interval == Interval::Counted);
            }
        }
        if has_moved {
            track.busy.end = now;
        }
        let is_counted = interval == Interval::Counted && has_backlog;
        for step in steps {
            let old = self.marks.get(&step.partition);
            if old.is_none() && !has_room {
                continue;
            }
            let old = old.filter(|it| it.by == by);
            let mut mark = Mark::after(old, step, (by, track.stretch), is_counted);
            if let Some(old) = old.filter(|_| interval != Interval::Broken) {
                mark.passed = old.passed + (step.offset - old.offset).max(0);
            }
            track.behind += usize::from(mark.is_behind());
            self.marks.insert(step.partition, mark);
        }
    }

    /// Hands over the stretches that have lasted `at_least`, and forgets who and what is gone.
    pub fn take(
        &mut self,
        (now, at_least): (Instant, Duration),
        members: &FxHashSet<Committer>,
        exists: impl Fn(PartitionId) -> bool,
    ) -> Effort {
        self.tracks.retain(|committer, track| match track.epoch {
            ..0 => members.is_empty() && now - track.last_commit < STANDALONE_SILENCE,
            0.. => members.contains(committer),
        });
        let mut tallies = FxHashMap::<Committer, Tally>::default();
        self.marks.retain(|&partition, mark| {
            let track = self.tracks.get(&mark.by.0).filter(|it| it.epoch == mark.by.1);
            let Some(track) = track.filter(|_| exists(partition)) else { return false };
            let tally = tallies.entry(mark.by.0).or_default();
            tally.behind += usize::from(mark.is_behind());
            tally.has_had_backlog |= mark.has_been_behind_throughout(track.stretch);
            if mark.stretch == track.stretch && mark.records > 0 {
                tally.ranges.push((partition, mark.offset + -mark.records..mark.offset));
            }
            if mark.passed > 0 && track.busy_time() >= at_least {
                let passed = std::mem::take(&mut mark.passed);
                tally.passed.push((partition, mark.offset + -passed..mark.offset));
            }
            true
        });
        self.tracks.retain(|committer, _| tallies.contains_key(committer));
        self.tracks.shrink_to(2 * self.tracks.len());
        self.marks.shrink_to(2 * self.marks.len());

        let has_members = !members.is_empty();
        let mut throughputs = Vec::new();
        let members = self.tracks.iter_mut().map(|(committer, track)| {
            let Tally { behind, has_had_backlog, ranges, passed } =
                tallies.remove(committer).unwrap_or_default();
            track.behind = behind;
            let time = track.busy_time();
            if time >= at_least {
                track.busy.start = track.busy.end;
            }
            throughputs.push((
                *committer,
                (!passed.is_empty()).then_some(Stretch { time, ranges: passed }),
            ));
            if track.time < at_least || ranges.is_empty() {
                return (*committer, None);
            }
            track.has_run_dry = !has_had_backlog;
            let time = track.start_anew();
            (*committer, has_had_backlog.then_some(Stretch { time, ranges }))
        });
        let members: Vec<_> = members.collect();
        let keeps_up = !members.is_empty() && self.tracks.values().all(|it| it.has_run_dry);
        Effort {
            has_moved: std::mem::take(&mut self.has_moved),
            has_members,
            keeps_up,
            members,
            throughputs,
        }
    }

    /// Each partition whose last commit came from a consumer outside the group, with that consumer.
    pub fn standalone(&self) -> impl Iterator<Item = (PartitionId, Committer)> {
        // A tool that resets offsets commits once.
        let is_working = |it: &Track| it.epoch < 0 && (it.stretch > 0 || !it.time.is_zero());
        let marks = self.marks.iter().map(|(partition, mark)| (*partition, mark.by.0));
        marks.filter(move |(_, by)| self.tracks.get(by).is_some_and(is_working))
    }
}
