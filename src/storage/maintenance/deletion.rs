//! Removing a deleted topic's partitions.
//!
//! A directory leaves in one rename. Only when that is durable does the checkpoint forget the
//! partition, and only after that may the catalog give the name to another topic.

use std::rc::Rc;

use crate::disk::{DiskError, SpacePriority, SyncPoint};
use crate::storage::checkpoint::Record;
use crate::storage::layout::{STATE_DIR, TRASH_DIR, trashed};
use crate::storage::pace::{BACKGROUND, paced};
use crate::storage::partition::{Health, Phase};
use crate::storage::write::writer::holds_records;
use crate::storage::{Partition, Spec, StorageError, Store};

impl Store {
    /// On `Ok` the partitions are gone for good. It is safe to repeat.
    pub async fn remove(self: &Rc<Self>, specs: Vec<Spec>) -> Result<(), StorageError> {
        if specs.is_empty() {
            return Ok(());
        }
        for partition in specs.iter().filter_map(|spec| self.partition(spec.id)) {
            partition.set_health(Health::Offline(StorageError::Removed));
            self.env.former_producers.remember(&partition.name, partition.producers());
        }
        let volume = self.env.volume.with(SpacePriority::Vital);
        volume.create_dir(TRASH_DIR).await?;
        volume.sync_dir(STATE_DIR, SyncPoint::Trash).await?;
        paced(BACKGROUND, &specs, async |spec| self.move_to_trash(spec).await).await?;
        volume.sync_dir(TRASH_DIR, SyncPoint::Trash).await?;
        volume.sync_dir("", SyncPoint::Departure).await?;
        specs.iter().for_each(|spec| self.checkpoints.push(&Record::Removed(spec.id)));
        self.checkpoints.commit().await?;

        for spec in specs {
            self.partitions.borrow_mut().remove(&spec.id);
            self.shredder.push_dir(trashed(spec.id), spec.stats.size_bytes.get());
        }
        Ok(())
    }

    async fn move_to_trash(&self, spec: &Spec) -> Result<(), StorageError> {
        let volume = &self.env.volume.with(SpacePriority::Vital);
        let dir = spec.name();
        let partition = self.partition(spec.id);
        if let Some(partition) = &partition {
            self.let_go_of_files(partition).await;
        }
        let was_made = partition.is_some_and(|partition| partition.phase.get() != Phase::Missing);
        let moved = async {
            // Records in a directory that the partition never had are someone else's.
            if was_made || !holds_records(volume, &dir).await? {
                volume.rename(&dir, &trashed(spec.id)).await?;
            }
            Ok::<_, DiskError>(())
        };
        match moved.await {
            Err(error) if !error.is_missing() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Waits for whoever is using the files. Nobody can start to, since the partition is offline.
    async fn let_go_of_files(&self, partition: &Partition) {
        let _maintenance = partition.maintenance.lock().await;
        let _readers = partition.closed_files.write().await;
        let _writer = partition.files.lock().await;
        partition.log.borrow().segments().for_each(|it| self.files.close(partition, it.base));
    }
}
