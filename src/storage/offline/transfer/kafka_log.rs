//! One of Kafka's partition directories, and the segments that Kafka's next start would find in it.

use std::collections::BTreeMap;

use super::copy::{copy_verified, damage, read_batches};
use crate::base::Offset;
use crate::disk::{DiskError, File, Mode, Volume};
use crate::kafka::format::batch::{HEADER_BYTES, Header, MAGIC, MAGIC_AT};
use crate::kafka::format::walker::BatchWalker;
use crate::kafka::format::{names, trailer};
use crate::storage::StorageError;

pub struct KafkaLog {
    /// The log directory that holds the partition.
    pub volume: Volume,
    /// The name of the partition's own directory.
    pub dir: String,
    /// The segments, oldest first.
    pub segments: Vec<KafkaSegment>,
    /// The log start offset. This and the next two come from the log directory's checkpoint files.
    pub start: Offset,
    /// Kafka has flushed everything before this offset, so no crash can have torn it.
    pub recovery_point: Offset,
    /// How far Kafka's cleaner has got, or `None` if it has never compacted this log.
    pub clean_below: Option<Offset>,
}

pub struct KafkaSegment {
    pub base: Offset,
    pub path: String,
    pub len: u64,
}

impl KafkaLog {
    /// Lists the segments in `dir`. The caller fills in the offsets from the checkpoint files.
    ///
    /// Kafka's cleaner writes a new segment as `.cleaned`, renames it to `.swap` once it is whole,
    /// and then replaces the old segments. A swap that a stop has interrupted counts here as it
    /// would at Kafka's next start.
    pub async fn list(volume: &Volume, dir: &str) -> Result<Self, StorageError> {
        let entries = volume.list(dir).await?;
        let with_suffix = |suffix: &str| {
            BTreeMap::from_iter(entries.iter().filter_map(|entry| {
                let base = names::segment_base(entry.name.strip_suffix(suffix)?, names::LOG)?;
                let path = format!("{dir}/{}", entry.name);
                Some((base, KafkaSegment { base, path, len: entry.len? }))
            }))
        };
        let mut segments = with_suffix("");
        let mut swaps = with_suffix(".swap");
        // Kafka renames the last one first, so with one still to go, the swap was never decided.
        if let Some(undecided) = with_suffix(&names::cleaned("")).keys().next() {
            swaps.split_off(undecided);
        }
        if let (Some(first), Some(last)) = (swaps.keys().next(), swaps.values().next_back()) {
            let file = volume.open(&last.path, Mode::BUFFERED).await?;
            let mut walker = BatchWalker::new(0, last.base..Offset::MAX);
            if let Some(flaw) = read_batches(&file, &mut walker, |_, _| ()).await? {
                return Err(damage(&file, &walker, flaw));
            }
            segments.retain(|base, _| !(*first..walker.next).contains(base));
        }
        segments.append(&mut swaps);
        Ok(Self {
            volume: volume.clone(),
            dir: dir.into(),
            segments: segments.into_values().collect(),
            start: Offset(0),
            recovery_point: Offset(0),
            clean_below: None,
        })
    }

    /// The segments, less those that lie wholly before the log start.
    pub fn live_segments(&self) -> &[KafkaSegment] {
        let begun = self.segments.partition_point(|segment| segment.base <= self.start);
        &self.segments[begun.saturating_sub(1)..]
    }

    pub fn size_bytes(&self) -> u64 {
        self.live_segments().iter().map(|segment| segment.len).sum()
    }

    pub async fn open(&self, segment: &KafkaSegment) -> Result<File, DiskError> {
        self.volume.open(&segment.path, Mode::BUFFERED).await
    }

    /// Whether the flaw at which `walker` has stopped is the end of a write that a crash cut short:
    /// the batch was never flushed, and nothing but zeros follows it. Kafka itself would cut the
    /// log at any flaw, whatever follows.
    pub async fn is_torn(
        &self,
        segment: &KafkaSegment,
        file: &File,
        walker: &BatchWalker,
    ) -> Result<bool, DiskError> {
        let is_last =
            self.segments.iter().all(|other| other.base <= segment.base || other.len == 0);
        let rest = segment.len.min(walker.position + walker.claimed_bytes as u64)..segment.len;
        let claimed = file.read(walker.position..rest.start).await?;
        let mut is_torn =
            is_last && walker.next >= self.recovery_point && !holds_successor(&claimed);
        let is_blank = |chunk: &[u8]| {
            is_torn &= trailer::is_zero(chunk);
            is_torn
        };
        copy_verified(file, rest, None, is_blank).await.map(|()| is_torn)
    }
}

/// Whether the next batch begins inside the bytes that a flawed batch claims. If so, that batch's
/// length field is damaged, and it is not a torn write.
fn holds_successor(claimed: &[u8]) -> bool {
    let Some(header) = Header::parse(claimed) else { return false };
    let mut places = claimed[HEADER_BYTES..].windows(MAGIC_AT + 1);
    let next = header.last_offset().next().0.to_be_bytes();
    places.any(|place| place[MAGIC_AT] as i8 == MAGIC && place.starts_with(&next))
}
