//! Every change to a partition's files. There is one [`Writer`] for a partition at a time, so
//! rewrites of the last block never overlap, and a cut never overlaps a write.

use std::rc::Rc;

use bytes::Bytes;
use tokio::sync::{MutexGuard, SemaphorePermit};

use crate::base::{Offset, PartitionId};
use crate::disk::{BLOCK, DiskError, Entry, File, Mode, SpacePriority, SyncPoint, Volume};
use crate::kafka::format::epochs::Epochs;
use crate::kafka::format::{names, trailer};
use crate::storage::log::ChunkSpan;
use crate::storage::partition::{Health, Space};
use crate::storage::segment::IndexKind;
use crate::storage::segment::files::Files;
use crate::storage::segment::window::is_blank_file;
use crate::storage::{Partition, StorageError};

/// The most space that is reserved beyond what an append needs.
const MAX_RESERVED_AHEAD: u64 = 32 << 20;

pub struct Writer<'a> {
    files: &'a Files,
    partition: &'a Partition,
    _exclusive: MutexGuard<'a, ()>,
    _turn: SemaphorePermit<'a>,
}

impl<'a> Writer<'a> {
    pub async fn lock(files: &'a Files, partition: &'a Partition) -> Result<Self, StorageError> {
        let exclusive = partition.files.lock().await;
        let turn = files.turn_to_write().await;
        partition.check_unfenced()?;
        Ok(Self { files, partition, _exclusive: exclusive, _turn: turn })
    }

    /// Makes the directory and its first segment, durably.
    pub async fn create_partition(&self) -> Result<(), StorageError> {
        let (volume, dir) = (&self.files.volume.with(self.partition.need), &self.partition.name);
        volume.create_dir(dir).await?;
        if holds_records(volume, dir).await? {
            let what = "holds records that are not this topic's; move the directory away";
            let error = StorageError::Unexpected { path: volume.path(dir), what };
            self.partition.set_health(Health::Offline(error.clone()));
            return Err(error);
        }
        self.describe_partition().await?;
        self.create_segment(Offset(0)).await?;
        let synced = volume.sync_dir("", SyncPoint::PartitionName).await;
        Ok(synced.inspect_err(|error| self.fence_if_sync(error))?)
    }

    /// Writes the two text files that Kafka expects.
    pub async fn describe_partition(&self) -> Result<(), DiskError> {
        let [metadata, _] = descriptions(self.partition);
        self.describe(metadata).await?;
        self.describe_epochs().await
    }

    /// The epoch file begins with the log start, and a repair takes that from it if the checkpoint is
    /// lost. So it is synced while a segment that is kept has deleted records.
    pub async fn describe_epochs(&self) -> Result<(), DiskError> {
        let [_, (name, contents)] = descriptions(self.partition);
        let starts_inside_a_segment = {
            let log = self.partition.log.borrow();
            log.segment_of(Offset(0)).base < log.start
        };
        if !starts_inside_a_segment {
            return self.describe((name, contents)).await;
        }
        let (volume, path) = (
            self.files.volume.with(SpacePriority::Upkeep),
            format!("{}/{name}", self.partition.name),
        );
        let replaced = volume.replace(&path, contents.into()).await;
        if replaced.is_err() {
            // A repair reports a missing file, and would believe an old one.
            volume.remove(&path).await?;
        }
        replaced
    }

    async fn describe(&self, (name, contents): (&str, String)) -> Result<(), DiskError> {
        let path = format!("{}/{name}", self.partition.name);
        self.files.volume.with(self.partition.need).write(&path, contents.into()).await.map(drop)
    }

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
        synced.await.inspect_err(|error| self.fence_if_sync(error))
    }

    pub async fn restore_empty_index(
        &self,
        base: Offset,
        kind: IndexKind,
    ) -> Result<(), DiskError> {
        if self.partition.log.borrow().segment_of(base).indexes[kind as usize].bytes > 0 {
            return Ok(());
        }
        let path = self.partition.path(base, kind.extension());
        self.files.volume.replace(&path, Bytes::new()).await
    }

    /// Reserves room for `bytes` more, and as much again as has been appended since the last cut.
    pub async fn reserve(&self, bytes: usize, need: SpacePriority) -> Result<(), DiskError> {
        let file = self.active_file().await?;
        let space = self.partition.space.get();
        let (size, segment_bytes) = {
            let log = self.partition.log.borrow();
            (log.end().position + bytes, log.config.segment_bytes as u64)
        };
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
            file.reserve(space.reserved..reserved, need).await?;
        }
        self.partition.space.set(Space { reserved, ..space });
        Ok(())
    }

    /// Reads the last block back into an empty tail. Gives the chunk that this takes.
    pub async fn resume_tail(&self) -> Result<Option<ChunkSpan>, DiskError> {
        let end = self.partition.log.borrow().end().position;
        if self.partition.log.borrow().tail.can_append_at(end) {
            return Ok(None);
        }
        let start = end.floor(BLOCK);
        let last_block = self.active_file().await?.read(start.into()..end.into()).await?;
        Ok(Some(self.partition.log.borrow_mut().tail.resume(start, &last_block)))
    }

    /// Writes all that has been appended to the segment file.
    pub async fn write(&self) -> Result<(), StorageError> {
        let (from, end, blocks) = {
            let log = self.partition.log.borrow();
            let (from, end) = (log.marks.written.position, log.end());
            if from == end.position {
                return Ok(());
            }
            let key = self.files.journal_id.map(|id| self.partition.id.trailer_key(id));
            let trailer = key.map(|key| trailer::encode(key, log.marks.durable.offset));
            (from, end, log.tail.blocks(from..end.position, trailer.as_slice().as_flattened()))
        };
        let written =
            async { self.active_file().await?.write(from.floor(BLOCK).into(), blocks).await };
        written.await.map_err(|error| self.fail(error))?;
        self.partition.log.borrow_mut().marks.written = end;
        Ok(())
    }

    /// Makes all that has been appended durable in the segment file.
    pub async fn flush(&self) -> Result<(), StorageError> {
        self.write().await?;
        let unsynced = {
            let marks = &self.partition.log.borrow().marks;
            marks.synced < marks.written.position
        };
        if unsynced {
            self.sync().await?;
        }
        self.partition.set_health(Health::Good);
        Ok(())
    }

    /// Makes all that has been written durable.
    pub async fn sync(&self) -> Result<(), StorageError> {
        let file = self.active_file().await.map_err(|error| self.fail(error))?;
        let written = self.partition.log.borrow().marks.written;
        file.sync(SyncPoint::Segment).await.inspect_err(|error| self.fence_if_sync(error))?;
        // The journal may have failed meanwhile.
        self.partition.check_unfenced()?;
        self.partition.advance(|marks| marks.segment_synced(written));
        Ok(())
    }

    /// Cuts off the padding and the reservation, unless appends are relying on them.
    pub async fn trim(&self) -> Result<(), DiskError> {
        let file = self.active_file().await?;
        let (size, written) = {
            let log = self.partition.log.borrow();
            (log.end().position, log.marks.written.position)
        };
        if size != written {
            return Ok(());
        }
        // Appends go on during the cut, and must already count the reservation as gone.
        let (before, after) = (self.partition.space.get(), Space::trimmed(size));
        self.partition.space.set(Space { trimmed_at: before.trimmed_at, ..after });
        file.set_len(size.into()).await?;
        self.partition.space.set(after);
        Ok(())
    }

    /// Leaves the active segment's files complete, exact and durable. No append may be under way.
    pub async fn finish(&self) -> Result<(), StorageError> {
        self.write().await?;
        self.trim().await?;
        self.sync().await?;
        self.partition.set_health(Health::Good);
        Ok(self.store_indexes(SpacePriority::Upkeep).await?)
    }

    /// Moves the pending index entries to their files, durably.
    pub async fn store_indexes(&self, need: SpacePriority) -> Result<(), DiskError> {
        let (segment, entries) = {
            let active = &self.partition.log.borrow().active;
            (active.segment, active.pending.clone())
        };
        let mut has_begun_one = false;
        for kind in IndexKind::ALL.into_iter().filter(|it| !entries[*it as usize].is_empty()) {
            let path = self.partition.path(segment.base, kind.extension());
            let file = self.files.volume.with(need).open(&path, Mode::BUFFERED.or_create()).await?;
            let at = segment.indexes[kind as usize].bytes;
            file.write_durably(at, vec![entries[kind as usize].clone().into()], SyncPoint::Index)
                .await?;
            has_begun_one |= at == 0;
        }
        // A `.txnindex` is new by then, and so is any empty file that a power cut has taken.
        if has_begun_one {
            self.files.volume.sync_dir(&self.partition.name, SyncPoint::IndexName).await?;
        }
        self.partition.log.borrow_mut().active.stored(&entries, segment.size);
        Ok(())
    }

    /// Cuts one of the active segment's files to `len`, durably.
    pub async fn cut(&self, extension: &str, len: u64) -> Result<(), DiskError> {
        let path = self.partition.path(self.active_base(), extension);
        let file = self.files.volume.open(&path, Mode::DIRECT).await?;
        file.set_len(len).await?;
        file.sync(SyncPoint::TornEnd).await
    }

    fn active_base(&self) -> Offset {
        self.partition.log.borrow().active.segment.base
    }

    async fn active_file(&self) -> Result<Rc<File>, DiskError> {
        self.files.log(self.partition, self.active_base()).await
    }

    fn fence_if_sync(&self, error: &DiskError) {
        if error.is_failed_sync() {
            self.partition.set_health(Health::Failed(error.clone().into()));
        }
    }

    /// Appended bytes could not be put in the file.
    fn fail(&self, error: DiskError) -> StorageError {
        let health = if error.is_shortage() { Health::Stalled } else { Health::Failed };
        self.partition.set_health(health(error.clone().into()));
        error.into()
    }
}

fn descriptions(partition: &Partition) -> [(&'static str, String); 2] {
    text_files(partition.id, &partition.epochs, partition.log.borrow().start)
}

/// The names and contents of a partition's text files.
pub fn text_files(id: PartitionId, epochs: &Epochs, start: Offset) -> [(&'static str, String); 2] {
    [
        (names::PARTITION_METADATA, names::partition_metadata(id.topic)),
        (names::LEADER_EPOCHS, epochs.file(start)),
    ]
}

/// The text files are seldom synced, so a power cut may leave anything in them.
pub async fn is_described(volume: &Volume, partition: &Partition) -> bool {
    for (name, contents) in descriptions(partition) {
        if !volume.read(&format!("{}/{name}", partition.name)).await.is_ok_and(|it| it == contents)
        {
            return false;
        }
    }
    true
}

pub async fn holds_records(volume: &Volume, dir: &str) -> Result<bool, DiskError> {
    for Entry { name, len } in volume.list(dir).await? {
        let is_log = names::segment_base(&name, names::LOG).is_some();
        if is_log && len != Some(0) && !is_blank_file(volume, &format!("{dir}/{name}")).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
