//! Says exactly which lines a producer had written when it gave up.
//!
//! Partitions are written independently, so some may be past the line that failed. No record of
//! written lines is kept: they are those that the queues no longer hold.

use std::fmt;
use std::ops::RangeInclusive;

use super::pending::Fate;
use super::queue::Queue;

/// Lines that fall into more runs than this are given by partition.
const MAX_LISTED_RUNS: usize = 10;

/// The failure of a producer. Every line before `line` has been written.
pub struct Incomplete {
    line: u64,
    /// What is wrong, in words that name the line.
    problem: String,
    /// Whether any line at all is known to be written.
    has_written: bool,
    written_later: Lines,
    in_doubt: Lines,
}

/// A set of lines, described in two ways.
#[derive(Default)]
struct Lines {
    runs: Vec<RangeInclusive<u64>>,
    /// For each partition, the range in which all of its lines belong to the set.
    by_partition: Vec<(usize, RangeInclusive<u64>)>,
}

impl Incomplete {
    /// No queue may have an open batch.
    pub(super) fn new(line: u64, problem: String, queues: &[Queue]) -> Self {
        let mut written_later = Lines::default();
        let mut in_doubt = Lines::default();
        let mut unconfirmed = Vec::new();
        let mut doubtful = Vec::new();
        for (index, queue) in queues.iter().enumerate() {
            let start = doubtful.len();
            for batch in queue.batches().filter(|batch| batch.fate != Fate::Written) {
                unconfirmed.extend_from_slice(&batch.lines);
                if batch.fate == Fate::InDoubt {
                    doubtful.extend_from_slice(&batch.lines);
                }
            }
            if let Some((&first, &last)) = doubtful.get(start).zip(doubtful.last()) {
                in_doubt.by_partition.push((index, first..=last));
            }
            if queue.last_written() > line {
                written_later.by_partition.push((index, line + 1..=queue.last_written()));
            }
        }

        doubtful.sort_unstable();
        let runs = doubtful.chunk_by(|line, next| line + 1 == *next);
        in_doubt.runs = runs.map(|run| run[0]..=run[run.len() - 1]).collect();

        let end = queues.iter().map(Queue::last_written).max().unwrap_or(0) + 1;
        unconfirmed.extend([line, end]);
        unconfirmed.retain(|line| *line <= end);
        unconfirmed.sort_unstable();
        let gaps = unconfirmed.windows(2).map(|pair| pair[0] + 1..=pair[1] - 1);
        written_later.runs = gaps.filter(|gap| !gap.is_empty()).collect();
        Self { line, problem, has_written: end > 1, written_later, in_doubt }
    }
}

impl fmt::Display for Incomplete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { line, problem, has_written, written_later, in_doubt } = self;
        f.write_str(problem)?;
        if !has_written && in_doubt.runs.is_empty() {
            return f.write_str(". Nothing was written");
        }
        match (*line > 1, written_later.runs.is_empty()) {
            (false, true) => {}
            (false, false) => write!(f, ". The broker wrote {written_later}")?,
            (true, true) => f.write_str(". The lines before it were written")?,
            (true, false) => {
                write!(f, ". The lines before it were written, and also {written_later}")?
            }
        }
        if !in_doubt.runs.is_empty() {
            write!(f, ". The broker may have written {in_doubt}, but did not say so")?;
        }
        f.write_str(". Nothing else was written")
    }
}

impl fmt::Display for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = |lines: &RangeInclusive<u64>| match (lines.start(), lines.end()) {
            (first, last) if first == last => format!("line {first}"),
            (first, last) => format!("lines {first} to {last}"),
        };
        let of_partition =
            |(index, lines): &(usize, _)| format!("partition {index}'s share of {}", span(lines));
        let parts: Vec<_> = if self.runs.len() <= MAX_LISTED_RUNS {
            self.runs.iter().map(span).collect()
        } else {
            self.by_partition.iter().map(of_partition).collect()
        };
        f.write_str(&parts.join(", "))
    }
}
