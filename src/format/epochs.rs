//! The leader epochs of a log's batches. Only a log that came from Kafka has more than one.

use std::fmt::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Offset;

/// An epoch, and the offset of its first batch.
pub type EpochStart = (i32, Offset);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(Vec<EpochStart>, EpochStart)", into = "(Vec<EpochStart>, EpochStart)")]
pub struct Epochs {
    /// In the order of the log.
    earlier: Arc<[EpochStart]>,
    pub current: i32,
    since: Offset,
}

impl From<(Vec<EpochStart>, EpochStart)> for Epochs {
    fn from((earlier, (current, since)): (Vec<EpochStart>, EpochStart)) -> Self {
        let earlier = if earlier.is_empty() { Arc::default() } else { earlier.into() };
        Self { earlier, current, since }
    }
}

impl From<Epochs> for (Vec<EpochStart>, EpochStart) {
    fn from(Epochs { earlier, current, since }: Epochs) -> Self {
        (earlier.to_vec(), (current, since))
    }
}

impl Epochs {
    /// That of the batch at `offset`.
    pub fn at(&self, offset: Offset) -> i32 {
        if offset >= self.since {
            return self.current;
        }
        let begun = self.earlier.partition_point(|(_, start)| *start <= offset);
        self.earlier.get(begun.saturating_sub(1)).map_or(self.current, |(epoch, _)| *epoch)
    }

    /// For an epoch before the current one: the last that is no later, and the offset after that.
    pub fn end_of(&self, asked: i32) -> (i32, Offset) {
        let found = self.earlier.iter().rposition(|(epoch, _)| *epoch <= asked);
        let next = self.earlier.get(found.map_or(0, |it| it + 1));
        let epoch = found.map(|it| self.earlier[it].0).filter(|epoch| *epoch >= 0);
        (epoch.unwrap_or(asked), next.map_or(self.since, |(_, start)| *start))
    }

    /// Kafka's `leader-epoch-checkpoint`, for a log that begins at `start`.
    pub fn file(&self, start: Offset) -> String {
        let later = self.earlier.iter().copied().chain([(self.current, self.since)]);
        let all = [(self.at(start), start)].into_iter().chain(later.filter(|it| it.1 > start));
        let listed = Vec::from_iter(all.filter(|(epoch, _)| *epoch >= 0));
        listed.iter().fold(format!("0\n{}\n", listed.len()), |mut text, (epoch, start)| {
            let _ = writeln!(text, "{epoch} {start}");
            text
        })
    }

    /// The offset at which the first epoch in such a file starts.
    pub fn start_in(file: &[u8]) -> Option<Offset> {
        let (_, offset) = str::from_utf8(file).ok()?.lines().nth(2)?.split_once(' ')?;
        offset.parse().ok().map(Offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_that_has_batches_begins() {
        let epochs = Epochs::from((vec![(2, Offset(10)), (5, Offset(20))], (9, Offset(30))));
        assert_eq!([0, 19, 20, 29, 30].map(|it| epochs.at(Offset(it))), [2, 2, 5, 5, 9]);
        let ends = [1, 2, 4, 5, 8].map(|it| epochs.end_of(it)).map(|(epoch, end)| (epoch, end.0));
        assert_eq!(ends, [(1, 10), (2, 20), (2, 20), (5, 30), (5, 30)]);
        assert_eq!(epochs.file(Offset(25)), "0\n2\n5 25\n9 30\n");
        assert_eq!(Epochs::default().file(Offset(7)), "0\n1\n0 7\n");
    }
}
