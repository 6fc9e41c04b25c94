//! One simulated file: what reads see, what the device holds, and the changes between the two.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use fastrand::Rng;

use crate::disk::{AlignedBuf, SECTOR};

#[derive(Default)]
pub struct Contents {
    /// What reads return.
    seen: Image,
    /// What the page cache shows, if a failed sync has left it with bytes that the device lacks.
    cached: Option<Image>,
    /// What the device is sure to hold after a power cut.
    stored: Image,
    /// The changes that are not in `stored` yet, in order, each with whether it has been synced.
    changes: VecDeque<(Change, bool)>,
    changes_stored: usize,
    /// Until a file has been synced once, a power cut may lose it even though its name was synced.
    has_been_synced: bool,
    /// How many blocks are written or reserved, counted from the start of the file.
    pub blocks: u64,
}

/// One version of a file's contents. Zeros follow `bytes`, up to `len`.
#[derive(Clone, Default)]
struct Image {
    bytes: Vec<u8>,
    len: usize,
}

enum Change {
    Write {
        at: usize,
        bytes: Bytes,
    },
    SetLen(usize),
    /// A write of which nothing is left but that it made the file this long.
    Lost(usize),
}

impl Image {
    fn put(&mut self, at: usize, bytes: &[u8]) {
        let end = at + bytes.len();
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[at..end].copy_from_slice(bytes);
        self.len = self.len.max(end);
    }

    fn set_len(&mut self, len: usize) {
        self.bytes.truncate(len);
        self.len = len;
    }
}

impl Change {
    fn apply(&self, file: &mut Image) {
        match self {
            Self::Write { at, bytes } => file.put(*at, bytes),
            Self::SetLen(len) => file.set_len(*len),
            Self::Lost(end) => file.len = file.len.max(*end),
        }
    }

    /// Applies a part of the change. Any of a write's sectors may land, and the length may lead
    /// them or lag behind.
    fn apply_torn(&self, file: &mut Image, rng: &mut Rng) {
        let Self::Write { at, bytes } = self else { return self.apply(file) };
        let old_len = file.len;
        let new_len = file.len.max(at + bytes.len());
        let mut done = 0;
        while done < bytes.len() {
            let next = ((at + done) / SECTOR * SECTOR + SECTOR - at).min(bytes.len());
            if rng.bool() {
                file.put(at + done, &bytes[done..next]);
            }
            done = next;
        }
        file.set_len([old_len, rng.usize(old_len..=new_len), new_len][rng.usize(..3)]);
    }
}

impl Contents {
    pub fn len(&self) -> usize {
        self.seen.len
    }

    pub fn read(&self, at: usize, len: usize, is_direct: bool, into: &mut AlignedBuf) {
        let file = self.cached.as_ref().filter(|_| !is_direct).unwrap_or(&self.seen);
        let len = len.min(file.len.saturating_sub(at));
        let written = file.bytes.get(at..).unwrap_or_default();
        into.extend(&written[..len.min(written.len())]);
        into.extend(&vec![0; len.saturating_sub(written.len())]);
    }

    pub fn changes_made(&self) -> usize {
        self.changes_stored + self.changes.len()
    }

    /// Writes `bytes`, and returns the number of this change.
    pub fn write(&mut self, at: usize, bytes: Bytes) -> usize {
        self.change(Change::Write { at, bytes })
    }

    pub fn set_len(&mut self, len: usize) {
        self.change(Change::SetLen(len));
    }

    fn change(&mut self, change: Change) -> usize {
        change.apply(&mut self.seen);
        self.cached.iter_mut().for_each(|cached| change.apply(cached));
        self.changes.push_back((change, false));
        self.changes_made() - 1
    }

    /// Makes the changes with these numbers durable.
    pub fn sync(&mut self, numbers: Range<usize>) {
        self.has_been_synced = true;
        for (number, (_, synced)) in (self.changes_stored..).zip(&mut self.changes) {
            *synced |= numbers.contains(&number);
        }
        while let Some((change, _)) = self.changes.pop_front_if(|(_, synced)| *synced) {
            change.apply(&mut self.stored);
            self.changes_stored += 1;
        }
    }

    /// Fails a sync as Linux does: some of the writes are dropped, and a later sync succeeds
    /// without them.
    pub fn fail_sync(&mut self, numbers: Range<usize>, rng: &mut Rng) {
        self.cached.get_or_insert_with(|| self.seen.clone());
        self.seen.clone_from(&self.stored);
        for (number, (change, synced)) in (self.changes_stored..).zip(&mut self.changes) {
            if let Change::Write { at, bytes } = change
                && (numbers.contains(&number) && !*synced && rng.bool())
            {
                *change = Change::Lost(*at + bytes.len());
            }
            change.apply(&mut self.seen);
        }
    }

    /// `loses` decides the fate of each thing that is not synced. Returns whether the file
    /// survives.
    pub fn cut_power(&mut self, rng: &mut Rng, loses: impl Fn(&mut Rng) -> bool) -> bool {
        let has_changes = !self.changes.is_empty();
        for (change, synced) in self.changes.drain(..) {
            if synced || !loses(rng) {
                change.apply(&mut self.stored);
            } else if rng.bool() {
                change.apply_torn(&mut self.stored, rng);
            }
        }
        if has_changes {
            self.seen.clone_from(&self.stored);
        }
        self.cached = None;
        std::mem::replace(&mut self.has_been_synced, true) || !loses(rng)
    }
}
