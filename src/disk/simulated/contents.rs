//! One simulated file: what reads see, what the device holds, and the changes between the two.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;

use crate::disk::SECTOR;

#[derive(Default)]
pub struct Contents {
    seen: Vec<u8>,
    stored: Vec<u8>,
    /// In order, each with whether it has been synced. Those before them are in `stored`.
    changes: VecDeque<(Change, bool)>,
    changes_stored: usize,
}

enum Change {
    Write { at: usize, bytes: Vec<u8> },
    SetLen(usize),
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write { at, bytes } => put(file, *at, bytes),
            Self::SetLen(len) => file.resize(*len, 0),
        }
    }

    /// Any of a write's sectors may land, and the length may lead them or lag behind.
    fn apply_torn(&self, file: &mut Vec<u8>, rng: &mut Rng) {
        let Self::Write { at, bytes } = self else { return self.apply(file) };
        let (old_len, new_len) = (file.len(), file.len().max(at + bytes.len()));
        let mut done = 0;
        while done < bytes.len() {
            let next = ((at + done) / SECTOR * SECTOR + SECTOR - at).min(bytes.len());
            if rng.bool() {
                put(file, at + done, &bytes[done..next]);
            }
            done = next;
        }
        file.resize([old_len, rng.usize(old_len..=new_len), new_len][rng.usize(..3)], 0);
    }
}

fn put(file: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    file.resize(file.len().max(at + bytes.len()), 0);
    file[at..at + bytes.len()].copy_from_slice(bytes);
}

impl Contents {
    pub fn bytes(&self) -> &[u8] {
        &self.seen
    }

    pub fn changes_made(&self) -> usize {
        self.changes_stored + self.changes.len()
    }

    /// Gives the change's number.
    pub fn write(&mut self, at: usize, bytes: &[u8]) -> usize {
        self.change(Change::Write { at, bytes: bytes.to_vec() })
    }

    pub fn set_len(&mut self, len: usize) {
        self.change(Change::SetLen(len));
    }

    fn change(&mut self, change: Change) -> usize {
        change.apply(&mut self.seen);
        self.changes.push_back((change, false));
        self.changes_made() - 1
    }

    /// Makes the changes with these numbers durable.
    pub fn sync(&mut self, numbers: Range<usize>) {
        for (number, (_, synced)) in (self.changes_stored..).zip(&mut self.changes) {
            *synced |= numbers.contains(&number);
        }
        while let Some((change, _)) = self.changes.pop_front_if(|(_, synced)| *synced) {
            change.apply(&mut self.stored);
            self.changes_stored += 1;
        }
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        for (change, synced) in self.changes.drain(..) {
            match if synced { 0 } else { rng.u8(..3) } {
                0 => change.apply(&mut self.stored),
                1 => change.apply_torn(&mut self.stored, rng),
                _ => {}
            }
        }
        self.seen.clone_from(&self.stored);
    }
}
