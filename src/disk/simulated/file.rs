//! An open file of the simulated disk.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;

use super::contents::Contents;
use super::{DiskCall, Simulated, State};
use crate::disk::{AlignedBuf, BLOCK, FileStat, Handle, Pending, SECTOR};

#[derive(Clone)]
pub struct SimulatedFile {
    pub disk: Simulated,
    pub path: Rc<Path>,
    pub contents: Rc<RefCell<Contents>>,
    pub direct: bool,
}

fn blocks(bytes: u64) -> u64 {
    bytes.div_ceil(BLOCK as u64)
}

impl SimulatedFile {
    /// Checks the alignment of a transfer, whose `spans` are addresses with lengths. Returns how
    /// many bytes to transfer, which now and then is fewer than all.
    fn transfer(&self, at: u64, spans: impl Iterator<Item = (usize, usize)> + Clone) -> usize {
        let unit = if self.direct { SECTOR } else { 1 };
        let aligned = spans.clone().all(|(address, len)| (address | len).is_multiple_of(unit));
        assert!(aligned && (at as usize).is_multiple_of(unit), "direct I/O is not aligned");
        let len: usize = spans.map(|(_, len)| len).sum();
        let rng = &mut self.disk.0.borrow_mut().rng;
        if rng.u8(..32) == 0 { rng.usize(1..=len / unit) * unit } else { len }
    }

    fn run<T: 'static>(
        &self,
        effect: impl FnOnce(&mut State, &Path, &mut Contents) -> std::io::Result<T> + 'static,
    ) -> Pending<T> {
        let file = self.clone();
        self.disk.run(move |state| effect(state, &file.path, &mut file.contents.borrow_mut()))
    }

    /// Syncs the changes with these numbers.
    fn sync_changes(&self, numbers: Range<usize>) -> Pending<()> {
        self.run(|state, path, contents| {
            let outcome = state.maybe_fail(DiskCall::Sync, path);
            match outcome {
                Ok(()) => contents.sync(numbers),
                Err(_) => contents.fail_sync(numbers, &mut state.rng),
            }
            outcome
        })
    }
}

impl Handle for SimulatedFile {
    fn read(&self, at: u64, len: usize, mut buf: AlignedBuf) -> Pending<AlignedBuf> {
        let len = self.transfer(at, [(buf.spare().as_ptr().addr(), len)].into_iter());
        let direct = self.direct;
        self.run(move |state, path, contents| {
            state.maybe_fail(DiskCall::Read, path)?;
            state.faults.check_readable(path, at..at + len as u64)?;
            contents.read(at as usize, len, direct, &mut buf);
            state.bytes_read += len;
            Ok(buf)
        })
    }

    fn write(&self, at: u64, pieces: Vec<Bytes>, durable: bool) -> Pending<usize> {
        let len =
            self.transfer(at, pieces.iter().map(|piece| (piece.as_ptr().addr(), piece.len())));
        let submitted = Bytes::from(pieces.concat());
        let file = self.clone();
        let written = self.run(move |state, path, contents| {
            let mut rest = &submitted[..];
            let is_unchanged =
                pieces.iter().all(|piece| rest.split_off(..piece.len()) == Some(piece));
            assert!(is_unchanged, "a buffer changed after it was submitted");
            state.faults.allocate(&mut contents.blocks, blocks(at + len as u64))?;
            let outcome = state.maybe_fail(DiskCall::Write, path);
            // A write that fails may have got part of the way.
            let done =
                if outcome.is_ok() { len } else { state.rng.usize(..=len) / SECTOR * SECTOR };
            state.bytes_written += done;
            let change = (done > 0).then(|| contents.write(at as usize, submitted.slice(..done)));
            outcome.map(|()| change.unwrap_or_default())
        });
        Box::pin(async move {
            let change = written.await?;
            if durable {
                file.sync_changes(change..change + 1).await?;
            }
            Ok(len)
        })
    }

    fn sync(&self) -> Pending<()> {
        self.sync_changes(0..self.contents.borrow().changes_made())
    }

    fn reserve(&self, range: Range<u64>) -> Pending<()> {
        self.run(move |state, path, contents| {
            state.maybe_fail(DiskCall::Write, path)?;
            let wanted = range.start / BLOCK as u64..blocks(range.end);
            state.faults.reserve(&mut contents.blocks, wanted)
        })
    }

    fn set_len(&self, len: u64) -> Pending<()> {
        self.run(move |state, path, contents| {
            state.maybe_fail(DiskCall::Other, path)?;
            if len as usize <= contents.len() {
                state.faults.release(&mut contents.blocks, blocks(len));
            }
            contents.set_len(len as usize);
            Ok(())
        })
    }

    fn stat(&self) -> Pending<FileStat> {
        let contents = self.contents.clone();
        self.disk.run(move |state| {
            let allocated_bytes = contents.borrow().blocks * BLOCK as u64;
            Ok(FileStat { allocated_bytes, is_unlinked: !state.names.has_name_for(&contents) })
        })
    }
}
