//! The leader epochs of a log's batches. Each start of the broker begins a new one.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::Header;
use crate::base::Offset;

/// An epoch, and the offset of its first batch.
pub type EpochStart = (i32, Offset);

/// Which leader epoch each offset of a log belongs to. It is stored as the earlier epochs and the
/// current one, and is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(Vec<EpochStart>, EpochStart)", into = "(Vec<EpochStart>, EpochStart)")]
pub struct LeaderEpochs {
    /// The epochs before the current one that have batches, in the order of the log.
    earlier: Arc<[EpochStart]>,
    pub current: i32,
    /// The offset at which the current epoch began.
    since: Offset,
}

impl From<(Vec<EpochStart>, EpochStart)> for LeaderEpochs {
    fn from((earlier, (current, since)): (Vec<EpochStart>, EpochStart)) -> Self {
        let earlier = if earlier.is_empty() { Arc::default() } else { earlier.into() };
        Self { earlier, current, since }
    }
}

impl From<LeaderEpochs> for (Vec<EpochStart>, EpochStart) {
    fn from(LeaderEpochs { earlier, current, since }: LeaderEpochs) -> Self {
        (earlier.to_vec(), (current, since))
    }
}

impl LeaderEpochs {
    /// The leader epoch of the batch at `offset`.
    pub fn at(&self, offset: Offset) -> i32 {
        if offset >= self.since {
            return self.current;
        }
        let begun = self.earlier.partition_point(|(_, start)| *start <= offset);
        self.earlier.get(begun.saturating_sub(1)).map_or(self.current, |(epoch, _)| *epoch)
    }

    /// Whether a batch has the leader epoch that belongs to its offset. A journaled batch that does
    /// not was left out by an earlier recovery, and its offset has since been given to another.
    #[inline]
    pub fn agrees_with(&self, header: &Header) -> bool {
        header.leader_epoch == self.at(header.base_offset)
    }

    /// Begins `epoch` at the end of a log whose segments span `offsets`. An epoch that has no batch
    /// among them is forgotten.
    pub fn begin(&mut self, epoch: i32, offsets: Range<Offset>) {
        let mut begun = [&self.earlier[..], &[(self.current, self.since)]].concat();
        // The first epoch also stands for any batch before it, as a repair can bring back.
        begun[0].1 = begun[0].1.min(offsets.start);
        begun.retain(|(_, start)| *start < offsets.end && !offsets.is_empty());
        let first = begun.partition_point(|(_, start)| *start <= offsets.start).saturating_sub(1);
        *self = (begun[first..].to_vec(), (epoch, offsets.end)).into();
    }

    /// The offset at which the current epoch began. The log had reached it by then.
    pub fn current_since(&self) -> Offset {
        self.since
    }

    /// Answers OffsetForLeaderEpoch for an epoch before the current one. Returns the last known
    /// epoch that is no later than `asked`, and the offset at which that one ended.
    pub fn end_of(&self, asked: i32) -> (i32, Offset) {
        let found = self.earlier.iter().rposition(|(epoch, _)| *epoch <= asked);
        let next = self.earlier.get(found.map_or(0, |index| index + 1));
        let epoch = found.map(|index| self.earlier[index].0).filter(|epoch| *epoch >= 0);
        (epoch.unwrap_or(asked), next.map_or(self.since, |(_, start)| *start))
    }

    /// The text of Kafka's `leader-epoch-checkpoint`, for a log that begins at `start`.
    pub fn file(&self, start: Offset) -> String {
        let later = self.earlier.iter().copied().chain([(self.current, self.since)]);
        let later = later.filter(|(_, since)| *since > start);
        let all = [(self.at(start), start)].into_iter().chain(later);
        let listed = Vec::from_iter(all.filter(|(epoch, _)| *epoch >= 0));
        let lines = listed.iter().map(|(epoch, start)| format!("{epoch} {start}\n"));
        format!("0\n{}\n{}", listed.len(), String::from_iter(lines))
    }

    /// The offset at which the first epoch in a `leader-epoch-checkpoint` starts, if the file is
    /// whole.
    pub fn start_in(file: &[u8]) -> Option<Offset> {
        let text = str::from_utf8(file).ok()?.strip_prefix("0\n")?.strip_suffix('\n')?;
        let (count, entries) = text.split_once('\n')?;
        let start = |entry: &str| {
            let (epoch, start) = entry.split_once(' ')?;
            epoch.parse::<i32>().and(start.parse()).ok().map(Offset)
        };
        let starts: Vec<_> = entries.split('\n').map(start).collect::<Option<_>>()?;
        (count.parse() == Ok(starts.len()) && starts.is_sorted()).then_some(starts[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> LeaderEpochs {
        LeaderEpochs::from((vec![(2, Offset(10)), (5, Offset(20))], (9, Offset(30))))
    }

    #[test]
    fn an_epoch_ends_where_the_next_that_has_batches_begins() {
        let epochs = sample();
        assert_eq!([0, 19, 20, 29, 30].map(|offset| epochs.at(Offset(offset))), [2, 2, 5, 5, 9]);
        let ends = [1, 2, 4, 5, 8].map(|asked| epochs.end_of(asked));
        let ends = ends.map(|(epoch, end)| (epoch, end.0));
        assert_eq!(ends, [(1, 10), (2, 20), (2, 20), (5, 30), (5, 30)]);
        assert_eq!(epochs.file(Offset(25)), "0\n2\n5 25\n9 30\n");
        assert_eq!(LeaderEpochs::default().file(Offset(7)), "0\n1\n0 7\n");
    }

    #[test]
    fn a_torn_file_gives_no_start() {
        assert_eq!(LeaderEpochs::start_in(b"0\n2\n5 25\n9 30\n"), Some(Offset(25)));
        for torn in [&b"0\n2\n5 2"[..], b"0\n2\n5 25\n", b"\x00\x005 25\n7 28\n9 30\n", b""] {
            assert_eq!(LeaderEpochs::start_in(torn), None);
        }
    }

    #[test]
    fn a_new_epoch_ends_every_other_at_the_end_of_the_log_and_forgets_those_without_batches() {
        let begun = |offsets: Range<i64>| {
            let mut epochs = sample();
            epochs.begin(50, Offset(offsets.start)..Offset(offsets.end));
            epochs
        };
        assert_eq!(begun(10..40).file(Offset(10)), "0\n4\n2 10\n5 20\n9 30\n50 40\n");
        assert_eq!(begun(20..30), LeaderEpochs::from((vec![(5, Offset(20))], (50, Offset(30)))));
        assert_eq!(begun(40..40), LeaderEpochs::from((vec![], (50, Offset(40)))));
        assert_eq!(begun(0..10).at(Offset(0)), 2);
        // The log has gone back, and a client has seen an epoch that it no longer knows of.
        assert_eq!(begun(10..25).end_of(12), (5, Offset(25)));
    }
}
