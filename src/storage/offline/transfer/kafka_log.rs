//! One of Kafka's partition directories, and the segments that Kafka's next start would find in it.

use std::collections::BTreeMap;

use super::copy::{damage, pump, walk};
use crate::base::Offset;
use crate::disk::{DiskError, File, Mode, Volume};
use crate::kafka::format::batch::{HEADER_BYTES, Header, MAGIC, MAGIC_AT};
use crate::kafka::format::names;
use crate::kafka::format::walker::Walker;
use crate::storage::StorageError;

/// Added to the names of a compacted segment's files, once they are whole.
const SWAP: &str = "swap";

pub struct KafkaLog {
    pub volume: Volume,
    pub dir: String,
    /// Oldest first.
    pub segments: Vec<KafkaSegment>,
    /// These three are from the checkpoint files of its log directory.
    pub start: Offset,
    /// No crash can have torn what lies before this.
    pub flushed_below: Offset,
    /// `None` if compaction has never passed it.
    pub clean_below: Option<Offset>,
}

pub struct KafkaSegment {
    pub base: Offset,
    pub path: String,
    pub len: u64,
}

impl KafkaLog {
    pub async fn list(volume: &Volume, dir: &str) -> Result<Self, StorageError> {
        let entries = volume.list(dir).await?;
        let logs = |suffix: Option<&str>| {
            let logs = entries.iter().filter_map(|entry| {
                let name =
                    suffix.map_or(Some(&*entry.name), |it| names::without_suffix(&entry.name, it));
                let (base, path) =
                    (names::segment_base(name?, names::LOG)?, format!("{dir}/{}", entry.name));
                Some((base, KafkaSegment { base, path, len: entry.len? }))
            });
            BTreeMap::from_iter(logs)
        };
        let (mut segments, mut swaps) = (logs(None), logs(Some(SWAP)));
        // Kafka renames the last one first, so with one still to go, the swap was never decided.
        if let Some(undecided) = logs(Some(names::CLEANED)).keys().next() {
            swaps.split_off(undecided);
        }
        if let (Some(first), Some(last)) = (swaps.keys().next(), swaps.values().next_back()) {
            let replaced = *first..end_of(volume, last).await?;
            segments.retain(|base, _| !replaced.contains(base));
        }
        segments.append(&mut swaps);
        Ok(Self {
            volume: volume.clone(),
            dir: dir.into(),
            segments: segments.into_values().collect(),
            start: Offset(0),
            flushed_below: Offset(0),
            clean_below: None,
        })
    }

    /// Less those that lie wholly before the log start.
    pub fn live_segments(&self) -> &[KafkaSegment] {
        let begun = self.segments.partition_point(|it| it.base <= self.start);
        &self.segments[begun.saturating_sub(1)..]
    }

    pub fn size_bytes(&self) -> u64 {
        self.live_segments().iter().map(|segment| segment.len).sum()
    }

    pub async fn open(&self, segment: &KafkaSegment) -> Result<File, DiskError> {
        self.volume.open(&segment.path, Mode::BUFFERED).await
    }

    /// Whether the flaw at which `walker` has stopped is the end of a write that a crash cut short:
    /// nothing but zeros follows that batch. Kafka would cut the log at any flaw, whatever follows.
    pub async fn is_torn(
        &self,
        segment: &KafkaSegment,
        (file, walker): (&File, &Walker),
    ) -> Result<bool, DiskError> {
        let is_last = self.segments.iter().all(|it| it.base <= segment.base || it.len == 0);
        let rest = segment.len.min(walker.position + walker.claimed_bytes as u64)..segment.len;
        let claimed = file.read(walker.position..rest.start).await?;
        let mut is_torn =
            is_last && walker.next >= self.flushed_below && !holds_successor(&claimed);
        let blank = |piece: &[u8]| {
            is_torn &= piece.iter().all(|byte| *byte == 0);
            is_torn
        };
        pump((file, rest), None, blank).await.map(|()| is_torn)
    }
}

/// Whether the next batch begins inside what this one claims, so that it is only its length that is wrong.
fn holds_successor(claimed: &[u8]) -> bool {
    let Some(header) = Header::parse(claimed) else { return false };
    let mut places = claimed[HEADER_BYTES..].windows(MAGIC_AT + 1);
    places.any(|it| {
        it[MAGIC_AT] as i8 == MAGIC && it.starts_with(&header.last_offset().next().0.to_be_bytes())
    })
}

async fn end_of(volume: &Volume, segment: &KafkaSegment) -> Result<Offset, StorageError> {
    let file = volume.open(&segment.path, Mode::BUFFERED).await?;
    let mut walker = Walker::new(0, segment.base..Offset::MAX);
    match walk((&file, segment.len), None, (&mut walker, &()), |_, _| ()).await? {
        Some(flaw) => Err(damage(&file, &walker, flaw)),
        None => Ok(walker.next),
    }
}
