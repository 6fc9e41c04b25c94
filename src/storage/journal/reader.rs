//! Reads a past run's journal, from its checkpoint to the first frame that was not complete.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;

use super::blocks::{BadBlocks, Block, Frames};
use super::frame::{Contents, Entry, MAX_FRAME_BYTES};
use super::{Confirmation, JournalFiles, JournalTail};
use crate::base::PartitionId;
use crate::disk::{BLOCK, File, Volume};
use crate::storage::StorageError;
use crate::storage::layout::{self, Run};

type Place = (PathBuf, u64);

pub enum Found {
    Frame(Vec<Entry>),
    Confirmation(Confirmation),
    Hole(Hole),
}

/// One frame or more that is damaged, though a later one vouches that it was complete.
pub struct Hole {
    pub frames: Range<u64>,
    pub damage: StorageError,
    /// The one partition that has lost an entry, if that is known. The frame's other entries come next.
    pub struck: Option<PartitionId>,
}

pub struct JournalReader {
    volume: Volume,
    bad_blocks: BadBlocks,
    journal_id: u64,
    expected: u64,
    /// Some frame has said that all below this were complete.
    complete_below: u64,
    /// The files that may hold frames from `expected` on, in the order in which they were filled.
    paths: VecDeque<String>,
    current: Option<Frames>,
    /// Where the last frame that was given out ends.
    last_end: Option<Place>,
    /// Intact frames that have not been given out, each with its contents and its place.
    waiting: BTreeMap<u64, (Bytes, Contents, Place)>,
    /// Frames with one damaged entry: their other entries, and its partition.
    salvaged: BTreeMap<u64, (Vec<Entry>, PartitionId, Place)>,
    /// The other entries of the hole that has just been given out.
    after_hole: Option<Vec<Entry>>,
    /// Frames that are not intact.
    broken: Vec<Bytes>,
    /// Where the first of those since the last hole is.
    suspect: Option<Place>,
    /// Whether the last block that was taken in began an intact frame.
    is_at_frame_end: bool,
    /// Bytes at the end that may have been a frame.
    unexplained: Option<Bytes>,
}

impl JournalReader {
    pub async fn open(
        volume: &Volume,
        shard: usize,
        (JournalFiles { numbers, bytes }, tail): (&JournalFiles, JournalTail),
        bad_blocks: BadBlocks,
    ) -> Result<Self, StorageError> {
        let mut files = Vec::new();
        for &number in numbers {
            let path = layout::journal_file(shard, number);
            let mut frames = Frames::open(volume, &path, bad_blocks).await?;
            check_length(&frames.file, *bytes)?;
            // A file whose only frame is damaged can only be the last.
            let mut first = None;
            while let Some(block) = frames.next_header(tail.journal_id).await? {
                match block {
                    Block::Damaged => first = Some(u64::MAX),
                    Block::Header(it) if it.journal_id != tail.journal_id => break,
                    Block::Header(it) => {
                        first = Some(it.sequence);
                        break;
                    }
                }
                frames.skip(BLOCK);
            }
            files.extend(first.map(|first| (first, path)));
        }
        files.sort();
        let covered = files.partition_point(|(first, _)| *first <= tail.sequence);
        Ok(Self {
            volume: volume.clone(),
            bad_blocks,
            journal_id: tail.journal_id,
            expected: tail.sequence,
            complete_below: tail.sequence,
            paths: files.drain(covered.saturating_sub(1)..).map(|(_, path)| path).collect(),
            current: None,
            last_end: None,
            waiting: BTreeMap::new(),
            salvaged: BTreeMap::new(),
            after_hole: None,
            broken: Vec::new(),
            suspect: None,
            is_at_frame_end: false,
            unexplained: None,
        })
    }

    /// The entries of every intact frame that `run`, or with none any run, has written. It is for a
    /// shard whose checkpoint is lost. A record can hold what looks like a frame, but not with the
    /// id that its file starts with.
    pub async fn scavenge(
        volume: &Volume,
        (run, shard): (Option<Run>, usize),
        mut found: impl FnMut(Entry),
    ) -> Result<(), StorageError> {
        for number in layout::journal_files(volume, shard).await? {
            let path = layout::journal_file(shard, number);
            let (mut frames, mut id) =
                (Frames::open(volume, &path, BadBlocks::ReadAsZeros).await?, None);
            while let Some(block) = frames.next_header(0).await? {
                let mut step = BLOCK;
                if let Block::Header(it) = block
                    && it.journal_id == *id.get_or_insert(it.journal_id)
                    && run.is_none_or(|run| run.may_have_written(it.journal_id))
                    && let Some(contents) = it.contents(&frames.take(it.frame_bytes()).await?)
                {
                    if let Contents::Entries(entries) = contents {
                        entries.into_iter().for_each(&mut found);
                    }
                    step = it.frame_bytes();
                }
                frames.skip(step);
            }
        }
        Ok(())
    }

    /// It looks past the end, to be sure that it is the end.
    pub async fn next(&mut self) -> Result<Option<Found>, StorageError> {
        if let Some(entries) = self.after_hole.take() {
            return Ok(Some(Found::Frame(entries)));
        }
        loop {
            if let Some((frame, contents, (path, at))) = self.waiting.remove(&self.expected) {
                self.expected = self.expected.saturating_add(1);
                self.last_end = Some((path, at + frame.len() as u64));
                return Ok(Some(match contents {
                    Contents::Entries(entries) => Found::Frame(entries),
                    Contents::Confirmation(confirmation) => Found::Confirmation(confirmation),
                }));
            } else if self.expected < self.complete_below {
                return Ok(Some(Found::Hole(self.step_over_hole())));
            } else if !self.read_on().await? {
                return Ok(None);
            }
        }
    }

    /// The frames that were not given out: damaged ones, and those in flight at the end.
    pub fn left_out(self) -> impl Iterator<Item = Bytes> {
        let waiting = self.waiting.into_values().map(|(frame, ..)| frame);
        self.broken.into_iter().chain(waiting).chain(self.unexplained)
    }

    fn step_over_hole(&mut self) -> Hole {
        let (first, mut struck) = (self.expected, None);
        if let Some((entries, partition, place)) = self.salvaged.remove(&first) {
            (self.after_hole, struck, self.suspect) = (Some(entries), Some(partition), Some(place));
            self.expected += 1;
        } else {
            let known = self
                .waiting
                .keys()
                .next()
                .into_iter()
                .chain(self.salvaged.range(first..).next().map(|it| it.0));
            self.expected = known.copied().fold(self.complete_below, u64::min);
        }
        let file_start = || Some((self.current.as_ref()?.file.path().into(), 0));
        let place = self.suspect.take().or(self.last_end.take()).or_else(file_start);
        let (path, position) = place.unwrap_or_default();
        let what = "an acknowledged commit is missing or fails its checksum";
        Hole {
            frames: first..self.expected,
            damage: StorageError::Damaged { path, position, what },
            struck,
        }
    }

    /// Takes in the next block that looks like the start of a frame. Says whether there is more.
    async fn read_on(&mut self) -> Result<bool, StorageError> {
        let frames = match &mut self.current {
            Some(frames) => frames,
            None => match self.paths.pop_front() {
                Some(path) => {
                    self.current.insert(Frames::open(&self.volume, &path, self.bad_blocks).await?)
                }
                None => return Ok(false),
            },
        };
        let Some(block) = frames.next_header(self.journal_id).await? else {
            // In a recycled file, the bytes after the last frame are an old frame's, and more of those
            // follow. With none, they may be all that is left of the last commit.
            if self.paths.is_empty() && self.is_at_frame_end {
                self.unexplained = frames.unrecognised().await?;
            }
            self.current = None;
            return Ok(true);
        };
        let place = (PathBuf::from(frames.file.path()), frames.at);
        self.is_at_frame_end = false;
        let broken = match block {
            Block::Header(it)
                if it.journal_id == self.journal_id && it.sequence >= self.expected =>
            {
                self.complete_below = self.complete_below.max(it.durable_below.min(it.sequence));
                let frame = frames.take(it.frame_bytes()).await?;
                if let Some(contents) = it.contents(&frame) {
                    frames.skip(frame.len());
                    self.waiting.insert(it.sequence, (frame, contents, place));
                    self.is_at_frame_end = true;
                    return Ok(true);
                } else if let Some((entries, struck)) = it.salvage(&frame) {
                    self.salvaged.insert(it.sequence, (entries, struck, place.clone()));
                }
                Some(frames.copy(frame.len()).await?)
            }
            // Its length cannot be believed.
            Block::Damaged => Some(frames.copy(MAX_FRAME_BYTES).await?),
            Block::Header(_) => None,
        };
        frames.skip(BLOCK);
        if let Some(frame) = broken {
            self.suspect.get_or_insert(place);
            self.broken.extend(Some(frame).filter(|it| !it.is_empty()));
        }
        Ok(true)
    }
}

/// The end of a file that has been cut would pass for the end of the journal.
pub fn check_length(file: &File, bytes: u64) -> Result<(), StorageError> {
    let (path, position) = (file.path().into(), file.opened_len());
    match position < bytes {
        true => Err(StorageError::Damaged { path, position, what: "it is cut short" }),
        false => Ok(()),
    }
}
