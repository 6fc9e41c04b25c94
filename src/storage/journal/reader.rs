//! Reads a past run's journal, from its checkpoint to the first frame that is not intact.

use std::collections::{BTreeSet, VecDeque};

use bytes::{Buf, Bytes};

use super::JournalTail;
use super::frame::{Entry, FrameHeader, MAX_FRAME_BYTES};
use crate::disk::{BLOCK, DiskError, File, Mode, Volume};
use crate::storage::{StorageError, layout};

pub struct JournalReader {
    volume: Volume,
    journal_id: u64,
    expected: u64,
    /// The files that may hold frames from `expected` on, in the order in which they were filled.
    paths: VecDeque<String>,
    current: Option<Frames>,
    /// The frames that were in flight at the end, from the first that is not intact.
    pub torn: Vec<Bytes>,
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
            let first = Frames::open(volume, &path).await?.next_header().await?;
            files.extend(first.filter(|it| it.journal_id == tail.journal_id).map(|it| (it, path)));
        }
        files.sort_by_key(|(first, _)| first.sequence);
        let covered = files.partition_point(|(first, _)| first.sequence <= tail.sequence);
        Ok(Self {
            volume: volume.clone(),
            journal_id: tail.journal_id,
            expected: tail.sequence,
            paths: files.drain(covered.saturating_sub(1)..).map(|(_, path)| path).collect(),
            current: None,
            torn: Vec::new(),
        })
    }

    /// The entries of the next frame. It looks past the end, to be sure that it is the end.
    pub async fn next(&mut self) -> Result<Option<Vec<Entry>>, StorageError> {
        loop {
            let frames = match &mut self.current {
                Some(frames) => frames,
                None => match self.paths.pop_front() {
                    Some(path) => self.current.insert(Frames::open(&self.volume, &path).await?),
                    None => return Ok(None),
                },
            };
            let Some(header) = frames.next_header().await? else {
                self.current = None;
                continue;
            };
            let is_ours = header.journal_id == self.journal_id;
            if is_ours && header.durable_below > self.expected {
                let what =
                    "an acknowledged commit before this one is missing or fails its checksum";
                let (path, position) = (frames.file.path().into(), frames.at);
                return Err(StorageError::Damaged { path, position, what });
            }
            if is_ours && header.sequence >= self.expected {
                frames.load(header.frame_bytes()).await?;
                match header.entries(&frames.ahead).filter(|_| header.sequence == self.expected) {
                    Some(entries) => {
                        frames.skip(header.frame_bytes());
                        self.expected += 1;
                        return Ok(Some(entries));
                    }
                    None => self
                        .torn
                        .push(frames.ahead.slice(..header.frame_bytes().min(frames.ahead.len()))),
                }
            }
            frames.skip(BLOCK);
        }
    }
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

    /// Moves to the next block that starts with a header, of any run.
    async fn next_header(&mut self) -> Result<Option<FrameHeader>, DiskError> {
        while self.at < self.file.opened_len() {
            self.load(BLOCK).await?;
            match FrameHeader::parse(&self.ahead) {
                Some(header) => return Ok(Some(header)),
                None => self.skip(BLOCK),
            }
        }
        Ok(None)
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
