//! Reads a past run's journal, from its checkpoint to the first frame that was not complete.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;

use bytes::{Buf, Bytes};

use super::JournalTail;
use super::frame::{Entry, FrameHeader, MAX_FRAME_BYTES};
use crate::disk::{BLOCK, DiskError, File, Mode, Volume};
use crate::storage::{StorageError, layout};

type Place = (PathBuf, u64);

pub enum Found {
    Frame(Vec<Entry>),
    /// One frame or more that is damaged, though a later one vouches that it was complete.
    Hole(StorageError),
}

pub struct JournalReader {
    volume: Volume,
    journal_id: u64,
    expected: u64,
    /// Some frame has said that all below this were complete.
    complete_below: u64,
    /// The files that may hold frames from `expected` on, in the order in which they were filled.
    paths: VecDeque<String>,
    current: Option<Frames>,
    /// Where the last frame that was given out ends.
    last_end: Option<Place>,
    /// Intact frames that have not been given out, each with its entries and its place.
    waiting: BTreeMap<u64, (Bytes, Vec<Entry>, Place)>,
    /// Frames that are not intact.
    broken: Vec<Bytes>,
    /// Where the first of those since the last hole is.
    suspect: Option<Place>,
}

impl JournalReader {
    /// `numbers` are the files that the checkpoint lists.
    pub async fn open(
        volume: &Volume,
        shard: usize,
        numbers: &BTreeSet<u64>,
        tail: JournalTail,
    ) -> Result<Self, StorageError> {
        let mut files = Vec::new();
        for &number in numbers {
            let path = layout::journal_file(shard, number);
            let mut frames = Frames::open(volume, &path).await?;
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
            journal_id: tail.journal_id,
            expected: tail.sequence,
            complete_below: tail.sequence,
            paths: files.drain(covered.saturating_sub(1)..).map(|(_, path)| path).collect(),
            current: None,
            last_end: None,
            waiting: BTreeMap::new(),
            broken: Vec::new(),
            suspect: None,
        })
    }

    /// The entries of every intact frame of any run, for a shard whose checkpoint is lost.
    pub async fn scavenge(
        volume: &Volume,
        shard: usize,
        mut found: impl FnMut(Entry),
    ) -> Result<(), StorageError> {
        for number in layout::journal_files(volume, shard).await? {
            let mut frames = Frames::open(volume, &layout::journal_file(shard, number)).await?;
            while let Some(block) = frames.next_header(0).await? {
                let mut step = BLOCK;
                if let Block::Header(it) = block
                    && let Some(entries) = it.entries(&frames.take(it.frame_bytes()).await?)
                {
                    entries.into_iter().for_each(&mut found);
                    step = it.frame_bytes();
                }
                frames.skip(step);
            }
        }
        Ok(())
    }

    /// It looks past the end, to be sure that it is the end.
    pub async fn next(&mut self) -> Result<Option<Found>, StorageError> {
        loop {
            if let Some((frame, entries, (path, at))) = self.waiting.remove(&self.expected) {
                self.expected = self.expected.saturating_add(1);
                self.last_end = Some((path, at + frame.len() as u64));
                return Ok(Some(Found::Frame(entries)));
            } else if self.expected < self.complete_below {
                return Ok(Some(Found::Hole(self.step_over_hole())));
            } else if !self.read_on().await? {
                return Ok(None);
            }
        }
    }

    /// The frames that were not given out: damaged ones, and those in flight at the end.
    pub fn left_out(self) -> impl Iterator<Item = Bytes> {
        self.broken.into_iter().chain(self.waiting.into_values().map(|(frame, ..)| frame))
    }

    fn step_over_hole(&mut self) -> StorageError {
        let next_intact = self.waiting.keys().next().copied();
        self.expected = next_intact.unwrap_or(u64::MAX).min(self.complete_below);
        let file_start = || Some((self.current.as_ref()?.file.path().into(), 0));
        let place = self.suspect.take().or(self.last_end.take()).or_else(file_start);
        let (path, position) = place.unwrap_or_default();
        let what = "an acknowledged commit is missing or fails its checksum";
        StorageError::Damaged { path, position, what }
    }

    /// Takes in the next block that looks like the start of a frame. Says whether there is more.
    async fn read_on(&mut self) -> Result<bool, StorageError> {
        let frames = match &mut self.current {
            Some(frames) => frames,
            None => match self.paths.pop_front() {
                Some(path) => self.current.insert(Frames::open(&self.volume, &path).await?),
                None => return Ok(false),
            },
        };
        let Some(block) = frames.next_header(self.journal_id).await? else {
            self.current = None;
            return Ok(true);
        };
        let place = (PathBuf::from(frames.file.path()), frames.at);
        let broken = match block {
            Block::Header(it)
                if it.journal_id == self.journal_id && it.sequence >= self.expected =>
            {
                self.complete_below = self.complete_below.max(it.durable_below.min(it.sequence));
                let frame = frames.take(it.frame_bytes()).await?;
                if let Some(entries) = it.entries(&frame) {
                    frames.skip(frame.len());
                    self.waiting.insert(it.sequence, (frame, entries, place));
                    return Ok(true);
                }
                Some(frame)
            }
            // Its length cannot be believed.
            Block::Damaged => Some(frames.take(MAX_FRAME_BYTES).await?),
            Block::Header(_) => None,
        };
        frames.skip(BLOCK);
        if let Some(frame) = broken {
            self.suspect.get_or_insert(place);
            self.broken.push(frame);
        }
        Ok(true)
    }
}

enum Block {
    /// Of any run.
    Header(FrameHeader),
    /// What is left of one of this run's.
    Damaged,
}

/// One file, block by block.
struct Frames {
    file: File,
    at: u64,
    ahead: Bytes,
}

impl Frames {
    async fn open(volume: &Volume, path: &str) -> Result<Self, DiskError> {
        Ok(Self { file: volume.open(path, Mode::DIRECT).await?, at: 0, ahead: Bytes::new() })
    }

    /// Moves to the next block that starts with a header, or did.
    async fn next_header(&mut self, journal_id: u64) -> Result<Option<Block>, DiskError> {
        while self.at < self.file.opened_len() {
            self.load(BLOCK).await?;
            if let Some(header) = FrameHeader::parse(&self.ahead) {
                return Ok(Some(Block::Header(header)));
            } else if FrameHeader::is_damaged(&self.ahead, journal_id) {
                return Ok(Some(Block::Damaged));
            }
            self.skip(BLOCK);
        }
        Ok(None)
    }

    /// The next `bytes`, or as many as there are.
    async fn take(&mut self, bytes: usize) -> Result<Bytes, DiskError> {
        self.load(bytes).await?;
        Ok(self.ahead.slice(..bytes.min(self.ahead.len())))
    }

    async fn load(&mut self, bytes: usize) -> Result<(), DiskError> {
        if self.ahead.len() < bytes {
            // Most files are only glanced at.
            let step = if self.at == 0 { bytes } else { MAX_FRAME_BYTES };
            let end = self.file.opened_len().min(self.at + step as u64);
            self.ahead = self.file.read(self.at..end).await?;
        }
        Ok(())
    }

    fn skip(&mut self, bytes: usize) {
        self.at += bytes as u64;
        self.ahead.advance(bytes.min(self.ahead.len()));
    }
}
