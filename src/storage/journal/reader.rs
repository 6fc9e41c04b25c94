//! Reads a past run's journal, from its checkpoint up to the first frame that was not complete.
//!
//! Frames are given out in the order of their sequence numbers. When the next one is missing, the
//! reader looks on through the files. If a later frame says that the missing one was complete, it is
//! a hole. If none does, the journal ends there.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;

use bytes::Bytes;

use super::blocks::{BadBlocks, Block, BlockReader};
use super::findings::{Hole, JournalItem};
use super::frame::{Entry, FrameContents, JournalPosition, MAX_FRAME_BYTES};
use crate::base::PartitionId;
use crate::disk::{BLOCK, File, Volume};
use crate::storage::StorageError;
use crate::storage::layout::{self, Run};

/// A file and a position in it, for messages.
type Place = (PathBuf, u64);

/// The journal's files that a checkpoint lists, and the length of each.
#[derive(Clone, Default)]
pub struct JournalFiles {
    pub numbers: BTreeSet<u64>,
    pub bytes: u64,
}

pub struct JournalReader {
    volume: Volume,
    bad_blocks: BadBlocks,
    journal_id: u64,
    /// The sequence number of the next frame to give out.
    expected: u64,
    /// Some frame has said that all before this were complete.
    complete_below: u64,
    /// The files that may hold frames from `expected` on, in the order in which they were filled.
    paths: VecDeque<String>,
    current: Option<BlockReader>,
    /// Where the last frame that was given out ends.
    last_end: Option<Place>,
    /// Intact frames that have not been given out, by sequence number.
    waiting: BTreeMap<u64, (Bytes, FrameContents, Place)>,
    /// Frames with one damaged entry: their other entries, and the partition of that one.
    salvaged: BTreeMap<u64, (Vec<Entry>, PartitionId, Place)>,
    /// The intact entries of the hole that has just been given out.
    after_hole: Option<Vec<Entry>>,
    /// The bytes of frames that are not intact.
    broken: Vec<Bytes>,
    /// Where the first broken frame since the last hole is.
    first_broken: Option<Place>,
    /// Whether the last block that was looked at began an intact frame.
    is_at_frame_end: bool,
    /// Bytes at the end of the last file that may have been a frame.
    unexplained: Option<Bytes>,
}

impl JournalReader {
    pub async fn open(
        volume: &Volume,
        shard: usize,
        files: &JournalFiles,
        from: JournalPosition,
        bad_blocks: BadBlocks,
    ) -> Result<Self, StorageError> {
        let mut used = Vec::new();
        for &number in &files.numbers {
            let path = layout::journal_file(shard, number);
            let mut blocks = BlockReader::open(volume, &path, bad_blocks).await?;
            check_length(&blocks.file, files.bytes)?;
            let first = first_sequence(&mut blocks, from.journal_id).await?;
            used.extend(first.map(|first| (first, path)));
        }
        used.sort();
        let begun = used.partition_point(|(first, _)| *first <= from.sequence);
        Ok(Self {
            volume: volume.clone(),
            bad_blocks,
            journal_id: from.journal_id,
            expected: from.sequence,
            complete_below: from.sequence,
            paths: used.drain(begun.saturating_sub(1)..).map(|(_, path)| path).collect(),
            current: None,
            last_end: None,
            waiting: BTreeMap::new(),
            salvaged: BTreeMap::new(),
            after_hole: None,
            broken: Vec::new(),
            first_broken: None,
            is_at_frame_end: false,
            unexplained: None,
        })
    }

    /// For a shard whose checkpoint is lost: passes `found` the entries of every intact frame that
    /// `run` has written, or any run if that is `None`. A record can hold what looks like a frame,
    /// so only frames with the id that their file starts with count.
    pub async fn scavenge(
        volume: &Volume,
        run: Option<Run>,
        shard: usize,
        mut found: impl FnMut(Entry),
    ) -> Result<(), StorageError> {
        for number in layout::journal_file_numbers(volume, shard).await? {
            let path = layout::journal_file(shard, number);
            let mut blocks = BlockReader::open(volume, &path, BadBlocks::ReadAsZeros).await?;
            let mut id = None;
            while let Some(block) = blocks.next_header(0).await? {
                let mut step = BLOCK;
                if let Block::Header(header) = block
                    && header.journal_id == *id.get_or_insert(header.journal_id)
                    && run.is_none_or(|run| run.may_have_written(header.journal_id))
                    && let Some(body) = header.contents(&blocks.take(header.frame_bytes()).await?)
                {
                    if let FrameContents::Entries(entries) = body {
                        entries.into_iter().for_each(&mut found);
                    }
                    step = header.frame_bytes();
                }
                blocks.skip(step);
            }
        }
        Ok(())
    }

    /// The next item. Before it gives `None`, it has looked through all the remaining blocks.
    pub async fn next(&mut self) -> Result<Option<JournalItem>, StorageError> {
        if let Some(entries) = self.after_hole.take() {
            return Ok(Some(JournalItem::Entries(entries)));
        }
        loop {
            if let Some((frame, contents, (path, at))) = self.waiting.remove(&self.expected) {
                self.expected = self.expected.saturating_add(1);
                self.last_end = Some((path, at + frame.len() as u64));
                return Ok(Some(match contents {
                    FrameContents::Entries(entries) => JournalItem::Entries(entries),
                    FrameContents::Confirmation(found) => JournalItem::Confirmation(found),
                }));
            } else if self.expected < self.complete_below {
                return Ok(Some(JournalItem::Hole(self.step_over_hole())));
            } else if !self.read_on().await? {
                return Ok(None);
            }
        }
    }

    /// The frames that were not given out: damaged ones, and those in flight at the crash.
    pub fn left_out(self) -> impl Iterator<Item = Bytes> {
        let waiting = self.waiting.into_values().map(|(frame, ..)| frame);
        self.broken.into_iter().chain(waiting).chain(self.unexplained)
    }

    fn step_over_hole(&mut self) -> Hole {
        let first = self.expected;
        let mut only_partition = None;
        if let Some((entries, partition, place)) = self.salvaged.remove(&first) {
            self.after_hole = Some(entries);
            self.first_broken = Some(place);
            only_partition = Some(partition);
            self.expected += 1;
        } else {
            let salvaged = self.salvaged.range(first..).next().map(|(sequence, _)| sequence);
            let known = self.waiting.keys().next().into_iter().chain(salvaged);
            self.expected = known.copied().fold(self.complete_below, u64::min);
        }
        let file_start = || Some((self.current.as_ref()?.file.path().into(), 0));
        let place = self.first_broken.take().or(self.last_end.take()).or_else(file_start);
        let (path, position) = place.unwrap_or_default();
        let what = "an acknowledged commit is missing or fails its checksum";
        let damage = StorageError::Damaged { path, position, what };
        Hole { frames: first..self.expected, damage, only_partition }
    }

    /// Takes in the next block that looks like the start of a frame. Says whether there is more.
    async fn read_on(&mut self) -> Result<bool, StorageError> {
        if self.current.is_none()
            && let Some(path) = self.paths.pop_front()
        {
            self.current = Some(BlockReader::open(&self.volume, &path, self.bad_blocks).await?);
        }
        let Some(blocks) = &mut self.current else { return Ok(false) };
        let Some(block) = blocks.next_header(self.journal_id).await? else {
            // In a recycled file, the bytes after the last frame belong to an old frame, and more old
            // frames follow. If none follows, they may be all that is left of the last commit.
            if self.paths.is_empty() && self.is_at_frame_end {
                self.unexplained = blocks.unrecognised().await?;
            }
            self.current = None;
            return Ok(true);
        };
        let place = (PathBuf::from(blocks.file.path()), blocks.at);
        self.is_at_frame_end = false;
        let broken = match block {
            Block::Header(header)
                if header.journal_id == self.journal_id && header.sequence >= self.expected =>
            {
                let vouched_below = header.durable_below.min(header.sequence);
                self.complete_below = self.complete_below.max(vouched_below);
                let frame = blocks.take(header.frame_bytes()).await?;
                if let Some(contents) = header.contents(&frame) {
                    blocks.skip(frame.len());
                    self.waiting.insert(header.sequence, (frame, contents, place));
                    self.is_at_frame_end = true;
                    return Ok(true);
                } else if let Some((entries, partition)) = header.salvage(&frame) {
                    self.salvaged.insert(header.sequence, (entries, partition, place.clone()));
                }
                Some(blocks.copy(frame.len()).await?)
            }
            // The length in a damaged header cannot be believed.
            Block::Damaged => Some(blocks.copy(MAX_FRAME_BYTES).await?),
            Block::Header(_) => None,
        };
        blocks.skip(BLOCK);
        if let Some(frame) = broken {
            self.first_broken.get_or_insert(place);
            self.broken.extend(Some(frame).filter(|bytes| !bytes.is_empty()));
        }
        Ok(true)
    }
}

/// The sequence number of a file's first intact header, if this run's journal has used the file.
async fn first_sequence(blocks: &mut BlockReader, id: u64) -> Result<Option<u64>, StorageError> {
    // A file whose only frame is damaged can only be the last.
    let mut if_damaged = None;
    while let Some(block) = blocks.next_header(id).await? {
        match block {
            Block::Damaged => if_damaged = Some(u64::MAX),
            Block::Header(header) if header.journal_id == id => return Ok(Some(header.sequence)),
            Block::Header(_) => break,
        }
        blocks.skip(BLOCK);
    }
    Ok(if_damaged)
}

/// Fails if a journal file has been cut short, since its end would pass for the journal's.
pub fn check_length(file: &File, bytes: u64) -> Result<(), StorageError> {
    if file.opened_len() >= bytes {
        return Ok(());
    }
    let what = "it is cut short";
    Err(StorageError::Damaged { path: file.path().into(), position: file.opened_len(), what })
}
