//! Moving the directories of a deleted topic's partitions to the trash.
//!
//! A directory leaves in one rename. Only when that is durable may the checkpoint forget the
//! partition, and only after that may the catalog give the name to another topic.

use crate::disk::{DiskError, SpacePriority, SyncPoint};
use crate::storage::StorageError;
use crate::storage::layout::{STATE_DIR, TRASH_DIR, trash_path};
use crate::storage::partition::writer::holds_records;
use crate::storage::partition::{Files, Partition, PartitionSpec, PartitionTable};
use crate::storage::tasks::{BACKGROUND, run_all};

/// Moves the partitions' directories, durably. Those in the table must be offline already. It is
/// safe to repeat.
pub async fn move_to_trash(
    specs: &[PartitionSpec],
    partitions: &PartitionTable,
    files: &Files,
) -> Result<(), StorageError> {
    let volume = &files.volume.with_priority(SpacePriority::Critical);
    volume.create_dir(TRASH_DIR).await?;
    volume.sync_dir(STATE_DIR, SyncPoint::Trash).await?;
    let move_one = async |spec: &PartitionSpec| {
        let partition = partitions.get(spec.id);
        if let Some(partition) = &partition {
            close_files(partition, files).await;
        }
        let is_ours = partition.is_some_and(|partition| partition.state().has_files());
        let moved = async {
            // Records in a directory that the partition never made are someone else's.
            if is_ours || !holds_records(volume, &spec.name()).await? {
                volume.rename(&spec.name(), &trash_path(spec.id)).await?;
            }
            Ok::<_, DiskError>(())
        };
        match moved.await {
            Err(error) if !error.is_missing() => Err(error.into()),
            _ => Ok(()),
        }
    };
    run_all(BACKGROUND, specs, move_one).await?;
    volume.sync_dir(TRASH_DIR, SyncPoint::Trash).await?;
    Ok(volume.sync_dir("", SyncPoint::PartitionRemoved).await?)
}

/// Waits for whoever is using the files. Nobody can start to, since the partition is offline.
async fn close_files(partition: &Partition, files: &Files) {
    assert!(partition.state().is_removed(), "{} is still being served", partition.name);
    let _maintenance = partition.locks.maintenance.lock().await;
    let _readers = partition.locks.closed_segments.write().await;
    let _writer = partition.locks.writer.lock().await;
    partition.log().segments().for_each(|segment| files.close(partition, segment.base));
}
