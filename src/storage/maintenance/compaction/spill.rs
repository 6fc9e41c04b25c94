//! The temporary file that holds a pass's runs.
//!
//! It lies in the trash, which each start empties and which backups, `verify` and `repair` ignore.
//! Nothing relies on it after a crash, so it is never synced. It takes no more than half of the
//! disk's free space, and none of the ballast.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::ops::Range;

use bytes::Bytes;

use super::memory::PassMemory;
use super::runs::{Corrupt, Merge, Piece, Run, RunWriter};
use super::target::{IO_BYTES, PassError, Target};
use crate::base::PartitionId;
use crate::base::memory::Charge;
use crate::disk::{AlignedBuf, BLOCK, DiskError, File, Mode, SpacePriority, Volume};
use crate::storage::StorageError;
use crate::storage::layout::TRASH_DIR;

/// How much is written between two looks at the disk's free space, at most.
const MAX_UNCHECKED_BYTES: u64 = 4 << 20;

pub struct Spill<'a> {
    target: &'a Target<'a>,
    memory: &'a PassMemory,
    volume: Volume,
    path: String,
    /// It is made only when there is something to write.
    file: Option<File>,
    written: u64,
    /// The free space has been found to allow a file of this length.
    allowed: u64,
    /// The bytes that follow those in the file. Up to `max_held_bytes` of them stay here.
    held: Vec<u8>,
    max_held_bytes: usize,
    held_charge: Option<Charge>,
    runs: VecDeque<Run>,
    /// The position of the run that is being appended.
    run_start: u64,
}

impl<'a> Spill<'a> {
    /// `extension` tells the file from the partition's other one. The runs stay in memory until
    /// [`Self::hold_at_most`] is called.
    pub fn new(target: &'a Target<'a>, memory: &'a PassMemory, extension: &str) -> Self {
        let PartitionId { topic, index } = target.partition.id;
        Self {
            target,
            memory,
            volume: target.context.env.volume.with_priority(SpacePriority::Ordinary),
            path: format!("{TRASH_DIR}/{topic}-{index}.{extension}"),
            file: None,
            written: 0,
            allowed: 0,
            held: Vec::new(),
            max_held_bytes: usize::MAX,
            held_charge: None,
            runs: VecDeque::new(),
            run_start: 0,
        }
    }

    pub fn hold_at_most(&mut self, bytes: usize) {
        self.max_held_bytes = bytes;
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Whether the file could grow by `bytes`, and then double.
    pub async fn has_ample_space_for(&self, bytes: usize) -> Result<bool, PassError> {
        self.may_reach(2 * (self.written + bytes as u64)).await.map_err(failed)
    }

    /// Whether a file of `len` bytes would leave as much free as it takes.
    async fn may_reach(&self, len: u64) -> Result<bool, DiskError> {
        Ok(2 * len <= self.volume.usable_bytes().await?.saturating_add(self.written))
    }

    pub async fn append(&mut self, Piece { bytes, summary }: Piece) -> Result<(), PassError> {
        self.target.check_not_stopped()?;
        self.held.extend_from_slice(&bytes);
        let end = self.written + self.held.len() as u64;
        if self.held.len() > self.max_held_bytes {
            if summary.is_some() {
                self.held.resize(self.held.len().next_multiple_of(BLOCK), 0);
            }
            self.write_whole_blocks().await.map_err(failed)?;
        }
        self.held_charge.replace(self.memory.budget.charge(self.held.len()));
        if let Some(summary) = summary {
            self.runs.push_back(Run { positions: self.run_start..end, summary });
            self.run_start = self.written + self.held.len() as u64;
        }
        Ok(())
    }

    async fn write_whole_blocks(&mut self) -> Result<(), DiskError> {
        let len = self.held.len() - self.held.len() % BLOCK;
        let end = self.written + len as u64;
        if end > self.allowed {
            self.allowed = end + (end / 4).min(MAX_UNCHECKED_BYTES);
            if !self.may_reach(self.allowed).await? {
                let path = self.volume.path(&self.path);
                return Err(DiskError::new("write", &path, ErrorKind::StorageFull.into()));
            }
        }
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                self.volume.create_dir(TRASH_DIR).await?;
                self.volume.open(&self.path, Mode::DIRECT.or_create()).await?
            }
        };
        let file = self.file.insert(file);
        for part in self.held[..len].chunks(IO_BYTES) {
            file.write(self.written, vec![AlignedBuf::padded(part)]).await?;
            self.written += part.len() as u64;
        }
        self.held = self.held.split_off(len);
        self.target.context.env.stats.compaction_spilled_bytes.add(len as u64);
        Ok(())
    }

    /// Starts a merge of all the runs. If there are too many for that, it first merges as few of
    /// them as it must into longer ones.
    pub async fn merge(&mut self) -> Result<Merge, PassError> {
        loop {
            let mut allowance = self.memory.for_merging();
            let capacity = Merge::capacity(self.runs.iter(), &mut allowance);
            if capacity >= self.runs.len() {
                return Ok(Merge::new(self.runs.drain(..).collect(), allowance));
            }
            let count = capacity.min(self.runs.len() - capacity + 1);
            let merge = Merge::new(self.runs.drain(..count).collect(), allowance);
            self.append_merged(merge).await?;
        }
    }

    async fn append_merged(&mut self, merge: Merge) -> Result<(), PassError> {
        let mut state = self.target.lend((merge, RunWriter::new(self.memory.block_bytes())));
        while !state.0.has_ended() {
            self.feed(&mut state.0).await?;
            let piece = state.run(|(merge, writer)| {
                merge.advance(|key, number| {
                    writer.push(key, number);
                    !writer.is_full()
                })?;
                Ok((writer.is_full() || merge.has_ended())
                    .then(|| writer.take_piece(merge.has_ended())))
            });
            if let Some(piece) = piece.await.map_err(|Corrupt| self.corrupt())? {
                self.append(piece).await?;
            }
        }
        Ok(())
    }

    /// Reads what `merge` needs in order to advance.
    pub async fn feed(&self, merge: &mut Merge) -> Result<(), PassError> {
        self.target.check_not_stopped()?;
        if let Some(positions) = merge.wanted() {
            merge.supply(&self.read(positions).await.map_err(failed)?);
        }
        Ok(())
    }

    /// Stops short at the end of the file, if the rest of the bytes are in memory.
    async fn read(&self, Range { start, end }: Range<u64>) -> Result<Bytes, DiskError> {
        if let Some(file) = self.file.as_ref().filter(|_| start < self.written) {
            return file.read(start..end.min(self.written)).await;
        }
        let held = (start - self.written) as usize..(end - self.written) as usize;
        Ok(Bytes::copy_from_slice(&self.held[held]))
    }

    /// The error for a merge that has found a run [`Corrupt`].
    pub fn corrupt(&self) -> PassError {
        PassError::Spill(StorageError::Inconsistent {
            path: self.volume.path(&self.path),
            what: "does not read back as it was written",
        })
    }

    /// Returns once the file's space is free again.
    pub async fn remove(mut self) {
        if self.file.take().is_some()
            && let Err(error) = self.target.context.deleter.delete(&self.path).await
        {
            tracing::warn!("{error}; it is tried again at the next start");
        }
    }
}

fn failed(error: DiskError) -> PassError {
    PassError::Spill(error.into())
}
