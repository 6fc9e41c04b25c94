//! Every change to the files of a served partition's active segment.
//!
//! A partition has one [`Writer`] at a time, so two writes of the last block never overlap, and a
//! cut never overlaps a write. Appends go on into the tail meanwhile.

use std::rc::Rc;

use bytes::Bytes;
use tokio::sync::{MutexGuard, SemaphorePermit};

use super::files::Files;
use super::handle::{FileSpace, Partition};
use crate::base::{Offset, PartitionId};
use crate::disk::{BLOCK, DiskError, Entry, File, Mode, SpacePriority, SyncPoint, Volume};
use crate::kafka::format::epochs::LeaderEpochs;
use crate::kafka::format::{names, trailer};
use crate::storage::log::ChunkSpan;
use crate::storage::segment::window::is_blank_file;
use crate::storage::segment::{ActiveSegment, IndexEntries, IndexKind, Segment};
use crate::storage::{Refusal, StorageError};

/// The most space that is reserved beyond what an append needs.
const MAX_RESERVED_AHEAD: u64 = 32 << 20;

pub struct Writer<'a> {
    files: &'a Files,
    partition: &'a Partition,
    exclusive: MutexGuard<'a, ()>,
    _permit: SemaphorePermit<'a>,
}

impl<'a> Writer<'a> {
    /// Waits to become the partition's writer. Fails if the partition has failed.
    pub async fn lock(files: &'a Files, partition: &'a Partition) -> Result<Self, StorageError> {
        partition.checked().await?;
        Self::lock_to_check(files, partition).await
    }

    /// Like [`Self::lock`], for the one who compares the files with the checkpoint.
    pub async fn lock_to_check(
        files: &'a Files,
        partition: &'a Partition,
    ) -> Result<Self, StorageError> {
        let exclusive = partition.locks.writer.lock().await;
        let permit = files.write_permit().await;
        partition.state().check_not_failed()?;
        Ok(Self { files, partition, exclusive, _permit: permit })
    }

    /// Keeps other writers out of this partition, but lets another partition have the descriptors.
    pub fn into_lock(self) -> MutexGuard<'a, ()> {
        self.exclusive
    }

    /// Writes all that has been appended to the segment file, without a sync.
    pub async fn write(&self) -> Result<(), StorageError> {
        let (from, end, blocks) = {
            let log = self.partition.log();
            let unwritten = log.marks().written().position..log.end().position;
            if unwritten.is_empty() {
                return Ok(());
            }
            // The trailer tells recovery how much was durable before this write began.
            let key = self.files.journal_id.map(|id| self.partition.id.trailer_key(id));
            let trailer = key.map(|key| trailer::encode(key, log.marks().durable().offset));
            let trailer = trailer.as_slice().as_flattened();
            (unwritten.start.floor(BLOCK), log.end(), log.tail().blocks(unwritten, trailer))
        };
        let written = async { self.active_file().await?.write(from.into(), blocks).await };
        written.await.map_err(|error| self.write_failed(error))?;
        self.partition.log_mut().wrote(end);
        Ok(())
    }

    /// Makes all that has been written durable, which acknowledges the appends that waited for it.
    pub async fn sync(&self) -> Result<(), StorageError> {
        let file = self.active_file().await.map_err(|error| self.write_failed(error))?;
        let written = self.partition.log().marks().written();
        file.sync(SyncPoint::Segment).await.inspect_err(|error| self.fail_if_sync(error))?;
        // A journal frame with some of these batches may have failed the partition meanwhile.
        self.partition.state().check_not_failed()?;
        self.partition.advance(|log| log.synced(written));
        Ok(())
    }

    /// Makes all that has been appended durable in the segment file. This is a direct commit.
    pub async fn flush(&self) -> Result<(), StorageError> {
        self.write().await?;
        if self.partition.log().marks().has_unsynced_writes() {
            self.sync().await?;
        }
        self.partition.state_mut().set_stall(None);
        Ok(())
    }

    /// Leaves the active segment's files complete, exact and durable. No append may be under way.
    pub async fn finish(&self) -> Result<(), StorageError> {
        self.write().await?;
        self.trim().await?;
        self.sync().await?;
        self.partition.state_mut().set_stall(None);
        self.update_epoch_file().await;
        Ok(self.store_indexes(SpacePriority::Maintenance).await?)
    }

    /// Adds the time index's closing entry to files that are exact, as a clean stop would. Gives
    /// the active segment as the files then have it.
    ///
    /// The log in memory does not learn of the entry. If appends follow, the next entry is written
    /// over it, so a pause leaves no trace in an index, as on Kafka.
    pub async fn close_provisionally(&self) -> Result<ActiveSegment, DiskError> {
        let mut closed = self.partition.log().head.active.clone();
        assert_eq!(closed.pending_bytes(), 0, "the index files are behind");
        closed.index_max_timestamp();
        let entries = closed.pending.clone();
        self.write_entries(&closed.segment, &entries, SpacePriority::Ordinary).await?;
        closed.entries_stored(&entries, closed.segment.size);
        Ok(closed)
    }

    /// Reserves disk space for `bytes` more. To make this rare, it adds as much again as has been
    /// appended since the last cut, if the disk has that to spare.
    pub async fn reserve(&self, bytes: usize, priority: SpacePriority) -> Result<(), DiskError> {
        let file = self.active_file().await?;
        let space = self.partition.space.get();
        let size = self.partition.log().end().position + bytes;
        let segment_bytes = self.partition.log().config().segment_bytes as u64;
        let blocks = |bytes: u64| bytes.next_multiple_of(BLOCK as u64);
        let needed = blocks(size.into());
        if needed <= space.reserved {
            return Ok(());
        }
        let ahead = ((size - space.trimmed_at) as u64).min(MAX_RESERVED_AHEAD);
        let mut reserved = blocks((u64::from(size) + ahead).min(segment_bytes)).max(needed);
        if let Err(error) = file.reserve(space.reserved..reserved, SpacePriority::Ordinary).await {
            if !error.is_full() {
                return Err(error);
            }
            reserved = needed;
            file.reserve(space.reserved..reserved, priority).await?;
        }
        self.partition.space.set(FileSpace { reserved, ..space });
        Ok(())
    }

    /// Reads the segment's last block back into an empty tail. Gives the chunk that this takes.
    pub async fn resume_tail(&self) -> Result<Option<ChunkSpan>, DiskError> {
        let end = self.partition.log().end().position;
        if self.partition.log().tail().can_append_at(end) {
            return Ok(None);
        }
        let last_block =
            self.active_file().await?.read(end.floor(BLOCK).into()..end.into()).await?;
        Ok(Some(self.partition.log_mut().resume_tail(&last_block)))
    }

    /// Cuts off the padding and the reserved space, unless unwritten appends are relying on them.
    pub async fn trim(&self) -> Result<(), DiskError> {
        let file = self.active_file().await?;
        let size = self.partition.log().end().position;
        if size != self.partition.log().marks().written().position {
            return Ok(());
        }
        // Appends go on during the cut, and must already count the reservation as gone.
        let trimmed = FileSpace::trimmed(size);
        self.partition.space.update(|space| FileSpace { reserved: trimmed.reserved, ..space });
        file.set_len(size.into()).await?;
        self.partition.space.set(trimmed);
        Ok(())
    }

    /// Stores the pending index entries if they have reached `bytes`. A failure only leaves them
    /// pending, so it is logged and not returned.
    pub async fn store_indexes_from(&self, bytes: usize) {
        if self.partition.log().head.active.pending_bytes() >= bytes
            && let Err(error) = self.store_indexes(SpacePriority::Ordinary).await
        {
            self.partition.warn(&error.into());
        }
    }

    /// Moves the pending index entries to their files, durably.
    pub async fn store_indexes(&self, priority: SpacePriority) -> Result<(), DiskError> {
        let segment = *self.partition.log().active();
        let entries = self.partition.log().head.active.pending.clone();
        self.write_entries(&segment, &entries, priority).await?;
        self.partition.log_mut().entries_stored(&entries, segment.size);
        Ok(())
    }

    /// Writes `entries` after those that `segment` has on record, durably.
    async fn write_entries(
        &self,
        segment: &Segment,
        entries: &IndexEntries,
        priority: SpacePriority,
    ) -> Result<(), DiskError> {
        let volume = self.files.volume.with_priority(priority);
        let mut has_begun_file = false;
        for kind in IndexKind::ALL.into_iter().filter(|kind| !entries[*kind].is_empty()) {
            let path = self.partition.path(segment.base, kind.extension());
            let file = volume.open(&path, Mode::BUFFERED.or_create()).await?;
            let at = segment.indexes[kind].bytes;
            file.write_durably(at, vec![entries[kind].clone().into()], SyncPoint::Index).await?;
            has_begun_file |= at == 0;
        }
        // The file may be new: a `.txnindex` always is, and a power cut may take an empty index.
        if has_begun_file {
            self.files.volume.sync_dir(&self.partition.name, SyncPoint::IndexName).await?;
        }
        Ok(())
    }

    /// Cuts one of the active segment's files to `len`, durably.
    pub async fn cut(&self, extension: &str, len: u64) -> Result<(), DiskError> {
        let path = self.partition.path(self.partition.log().active().base, extension);
        let file = self.files.volume.open(&path, Mode::DIRECT).await?;
        file.set_len(len).await?;
        file.sync(SyncPoint::TornEnd).await
    }

    /// Makes the partition's directory and its first segment, durably.
    pub async fn create_partition(&self) -> Result<(), StorageError> {
        let volume = &self.files.volume.with_priority(self.partition.space_priority);
        let dir = &self.partition.name;
        volume.create_dir(dir).await?;
        if holds_records(volume, dir).await? {
            let error = Refusal::ForeignRecords.at(volume.path(dir));
            self.partition.take_offline(error.clone());
            return Err(error);
        }
        self.write_text_files().await?;
        self.create_segment(Offset(0)).await?;
        let synced = volume.sync_dir("", SyncPoint::PartitionName).await;
        Ok(synced.inspect_err(|error| self.fail_if_sync(error))?)
    }

    /// Makes the empty files of a segment, durably.
    pub async fn create_segment(&self, base: Offset) -> Result<(), DiskError> {
        for kind in IndexKind::ALWAYS {
            let path = self.partition.path(base, kind.extension());
            self.files.volume.write(&path, Bytes::new()).await?;
        }
        let file = self.files.open_log(self.partition, base, Mode::DIRECT.or_create()).await?;
        let synced = async {
            file.sync(SyncPoint::SegmentFile).await?;
            self.files.volume.sync_dir(&self.partition.name, SyncPoint::SegmentName).await
        };
        synced.await.inspect_err(|error| self.fail_if_sync(error))
    }

    /// Makes an index file again, if it should still be empty.
    pub async fn restore_empty_index(
        &self,
        base: Offset,
        kind: IndexKind,
    ) -> Result<(), DiskError> {
        if self.partition.log().segment_of(base).indexes[kind].bytes > 0 {
            return Ok(());
        }
        self.files.volume.replace(&self.partition.path(base, kind.extension()), Bytes::new()).await
    }

    /// Writes the two text files that Kafka expects in a partition's directory.
    pub async fn write_text_files(&self) -> Result<(), DiskError> {
        let [(path, metadata), _] = text_files_of(self.partition);
        self.files
            .volume
            .with_priority(self.partition.space_priority)
            .write(&path, metadata.into())
            .await?;
        self.write_epoch_file().await
    }

    /// Adds this run's epoch to `leader-epoch-checkpoint`, if that may lack it. A failure is
    /// ignored, since the next start writes the file again.
    pub async fn update_epoch_file(&self) {
        if self.partition.has_old_epoch_file.get() {
            let _ = self.write_epoch_file().await;
        }
    }

    /// Writes `leader-epoch-checkpoint`, which begins with the log's start. A repair takes the start
    /// from it if the checkpoint is lost, so it is synced while a segment has deleted records.
    pub async fn write_epoch_file(&self) -> Result<(), DiskError> {
        self.partition.has_old_epoch_file.set(false);
        let [_, (path, epochs)] = text_files_of(self.partition);
        let first_base = self.partition.log().segment_of(Offset(0)).base;
        if self.partition.log().start <= first_base {
            let volume = self.files.volume.with_priority(self.partition.space_priority);
            return volume.write(&path, epochs.into()).await.map(drop);
        }
        let volume = self.files.volume.with_priority(SpacePriority::Maintenance);
        let replaced = volume.replace(&path, epochs.into()).await;
        if replaced.is_err() {
            // A repair reports a missing file, but would believe an outdated one.
            volume.remove(&path).await?;
        }
        replaced
    }

    async fn active_file(&self) -> Result<Rc<File>, DiskError> {
        let base = self.partition.log().active().base;
        self.files.open_log(self.partition, base, Mode::DIRECT).await
    }

    fn fail_if_sync(&self, error: &DiskError) {
        if error.is_failed_sync() {
            self.partition.fail(error.clone().into());
        }
    }

    /// Appended bytes could not be put in the file. A shortage may pass, and anything else may not.
    fn write_failed(&self, error: DiskError) -> StorageError {
        if error.is_shortage() {
            self.partition.stall(error.clone().into());
        } else {
            self.partition.fail(error.clone().into());
        }
        error.into()
    }
}

/// The names and contents of the text files of a partition whose log starts at `start`.
pub fn text_files(
    id: PartitionId,
    epochs: &LeaderEpochs,
    start: Offset,
) -> [(&'static str, String); 2] {
    [
        (names::PARTITION_METADATA, names::partition_metadata(id.topic)),
        (names::LEADER_EPOCHS, epochs.file(start)),
    ]
}

/// The paths and contents of this partition's text files.
fn text_files_of(partition: &Partition) -> [(String, String); 2] {
    let files = text_files(partition.id, &partition.epochs, partition.log().start);
    files.map(|(name, contents)| (format!("{}/{name}", partition.name), contents))
}

/// Whether the text files are right. They are seldom synced, so a power cut may spoil them.
pub async fn has_text_files(volume: &Volume, partition: &Partition) -> bool {
    let [(metadata_path, metadata), (epochs_path, epochs)] = text_files_of(partition);
    let end = partition.log().end().offset;
    volume.read(&metadata_path).await.is_ok_and(|found| found == metadata)
        && volume
            .read(&epochs_path)
            .await
            .is_ok_and(|found| lists_same_epochs(&found, &epochs, end))
}

/// Whether two texts of `leader-epoch-checkpoint` agree on the start, and on the epochs that have
/// batches in a log that ends at `end`. So an idle partition's file outlasts any number of starts.
fn lists_same_epochs(found: &[u8], expected: &str, end: Offset) -> bool {
    let at_end = format!(" {end}");
    let has_batches = |line: &&str| !line.ends_with(&at_end);
    let found_text = String::from_utf8_lossy(found);
    let [found_epochs, expected_epochs] =
        [&*found_text, expected].map(|text| text.lines().skip(2).filter(has_batches));
    LeaderEpochs::start_in(found) == LeaderEpochs::start_in(expected.as_bytes())
        && found_epochs.eq(expected_epochs)
}

/// Whether any `.log` file in `dir` has more than zeros in it.
pub async fn holds_records(volume: &Volume, dir: &str) -> Result<bool, DiskError> {
    for Entry { name, len } in volume.list(dir).await? {
        let is_log = names::segment_base(&name, names::LOG).is_some();
        if is_log && len != Some(0) && !is_blank_file(volume, &format!("{dir}/{name}")).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
