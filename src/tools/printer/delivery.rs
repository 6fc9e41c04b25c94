//! Works out which of the lines in a pipe its reader has really had.
//!
//! A pipe tells only how many bytes have been taken out of it. That is not enough: `head -1` takes
//! thousands of bytes, prints one line and drops the rest. But a reader takes more only when it has
//! used up the whole lines that it has, and wants another. So each read proves the delivery of the
//! lines of the earlier reads, and of one line more.
//!
//! With lines of 10 bytes:
//!
//! | Bytes taken so far | Lines delivered | Lines that the reader may yet drop |
//! |---|---|---|
//! | 40 | 1 | 3 |
//! | 90 | 5 | 4 |
//! | 100 | 10 | 0 |
//!
//! The last row shows how to leave no doubt: write the last line alone, into an empty pipe.

use std::collections::VecDeque;

use super::page::Line;
use crate::client::Offsets;

/// The lines that have been written to a pipe, but are not yet known to be delivered.
#[derive(Default)]
pub struct Delivery {
    written_bytes: u64,
    /// How many bytes the reader had taken out of the pipe when it was last looked at.
    taken_bytes: u64,
    /// The oldest line comes first.
    unconfirmed: VecDeque<Written>,
}

struct Written {
    line: Line,
    /// The value of `written_bytes` just after this line was written.
    end: u64,
    /// Whether the line keeps its partition from being committed further. It is false once the
    /// partition has gone on without it, but the line still has its place in the pipe.
    holds_back: bool,
}

impl Delivery {
    pub fn note_written(&mut self, line: Line) {
        self.written_bytes += line.bytes as u64;
        self.unconfirmed.push_back(Written { line, end: self.written_bytes, holds_back: true });
    }

    /// Confirms lines, given that the pipe now holds `unread_bytes`. Several reads that are seen as
    /// one confirm fewer lines than they could, and never more.
    pub fn note_unread(&mut self, unread_bytes: u64) {
        let before = self.taken_bytes;
        let now = self.written_bytes.saturating_sub(unread_bytes);
        if now <= before {
            return;
        }
        while self.unconfirmed.pop_front_if(|line| line.end <= before).is_some() {}
        self.unconfirmed.pop_front_if(|line| line.end <= now);
        self.taken_bytes = now;
    }

    /// Moves each partition back to its first line that may not have been delivered.
    pub fn hold_back(&self, positions: &mut Offsets) {
        for Written { line, .. } in self.unconfirmed.iter().filter(|line| line.holds_back) {
            positions.entry(line.partition).and_modify(|next| *next = line.offset.min(*next));
        }
    }

    /// Stops the lines written so far from holding back the chosen partitions.
    pub fn release(&mut self, is_released: impl Fn(i32) -> bool) {
        for written in &mut self.unconfirmed {
            written.holds_back &= !is_released(written.line.partition);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Offset;

    /// Writes ten lines of ten bytes, from two partitions in turn. Returns how many count as
    /// delivered after the reader has taken each of these totals of bytes.
    fn delivered_after(reads: &[u64]) -> i64 {
        let mut delivery = Delivery::default();
        for number in 0..10 {
            let offset = Offset(i64::from(number / 2));
            delivery.note_written(Line { partition: number % 2, offset, bytes: 10 });
        }
        reads.iter().for_each(|taken| delivery.note_unread(100 - taken));
        let mut positions = Offsets::from([(0, Offset(5)), (1, Offset(5))]);
        delivery.hold_back(&mut positions);
        positions.values().map(|next| next.0).sum()
    }

    #[test]
    fn a_read_proves_the_earlier_reads_and_one_line_more() {
        assert_eq!(delivered_after(&[0, 0]), 0);
        assert_eq!(delivered_after(&[40, 40]), 1);
        assert_eq!(delivered_after(&[40, 90]), 5);
        assert_eq!(delivered_after(&[40, 90, 100]), 10);
        assert_eq!(delivered_after(&[100]), 1);
    }

    #[test]
    fn a_line_that_is_partly_read_is_not_delivered() {
        assert_eq!(delivered_after(&[1, 9]), 0);
        assert_eq!(delivered_after(&[35, 38]), 3);
    }
}
