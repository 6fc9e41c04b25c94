//! What a partition may still do after a failure, and telling the operator once.

use super::{Cleaning, Partition};
use crate::storage::StorageError;

const RESTORE_OR_REPAIR: &str = "Stop the broker, and restore the file or run `sapwood repair`";

#[derive(Clone)]
pub enum Health {
    Good,
    /// Appended bytes could not be written, for want of space or descriptors. It is tried again.
    Stalled(StorageError),
    /// A write or a sync failed. Only recovery can tell what the device holds.
    Failed(StorageError),
    /// Nothing can be read either: recovery or a swap failed, or the topic is deleted.
    Offline(StorageError),
}

impl Partition {
    /// `Err` unless appends are being taken.
    pub(in crate::storage) fn check_appendable(&self) -> Result<(), StorageError> {
        match &*self.health.borrow() {
            Health::Good => Ok(()),
            Health::Stalled(it) | Health::Failed(it) | Health::Offline(it) => Err(it.clone()),
        }
    }

    /// `Err` if the files must be left as they are.
    pub(in crate::storage) fn check_unfenced(&self) -> Result<(), StorageError> {
        match &*self.health.borrow() {
            Health::Good | Health::Stalled(_) => Ok(()),
            Health::Failed(error) | Health::Offline(error) => Err(error.clone()),
        }
    }

    pub(in crate::storage) fn is_stalled(&self) -> bool {
        matches!(*self.health.borrow(), Health::Stalled(_))
    }

    pub(in crate::storage) fn is_removed(&self) -> bool {
        matches!(*self.health.borrow(), Health::Offline(StorageError::Removed))
    }

    /// Fails the waiting appends unless `health` is good. Nothing lifts a fence.
    pub(in crate::storage) fn set_health(&self, health: Health) {
        if self.is_removed()
            || (self.check_unfenced().is_err() && !matches!(health, Health::Offline(_)))
        {
            return;
        }
        match &health {
            Health::Good | Health::Offline(StorageError::Removed) => {}
            Health::Stalled(error) => self.complain(error),
            Health::Failed(error) | Health::Offline(error) => {
                self.stats.offline.set(1);
                let remedy = match error {
                    StorageError::Disk(it) if !it.is_missing() => "Check the disk, and restart",
                    _ => RESTORE_OR_REPAIR,
                };
                tracing::error!("{} is fenced: {error}. {remedy}", self.name);
            }
        }
        if matches!(health, Health::Offline(_)) {
            self.watchers.borrow_mut().wake_all();
        }
        self.health.replace(health);
        if let Err(error) = self.check_appendable() {
            for (.., receipt) in self.unacknowledged.take() {
                receipt.settle(Err(error.clone().into()));
            }
        }
    }

    /// Logs a failure that may pass, once until something succeeds.
    pub(in crate::storage) fn complain(&self, error: &StorageError) {
        if self.check_unfenced().is_ok() && !self.flags.complained.replace(true) {
            tracing::warn!("{}: {error}; trying again", self.name);
        }
    }

    /// A pass of compaction has failed. After damage, another would only fail again.
    pub(in crate::storage) fn give_up_cleaning(&self, error: &StorageError) {
        if error.is_damage() {
            self.cleaning.set(Cleaning { is_impossible: true, ..self.cleaning.get() });
            tracing::error!("{} is not compacted until a restart: {error}", self.name);
            if matches!(error, StorageError::Damaged { .. }) {
                self.report_damage(error);
            }
        } else if !matches!(error, StorageError::Closed) {
            self.complain(error);
        }
    }

    /// Logs the first damage that is found. Only reads that touch it fail.
    pub(in crate::storage) fn report_damage(&self, error: &StorageError) {
        if self.stats.offline.get() == 0 {
            self.stats.offline.set(1);
            tracing::error!("part of {} cannot be read: {error}. {RESTORE_OR_REPAIR}", self.name);
        }
    }
}
