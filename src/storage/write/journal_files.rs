//! Looking after the journal's files: having the next one ready, and wiping old ones.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, interval_at, sleep};

use super::RETRY_AFTER;
use crate::storage::checkpoint::Record;
use crate::storage::{StorageError, Store};

const LOOK_FOR_OVERDUE_EVERY: Duration = Duration::from_secs(60);

impl Store {
    pub(in crate::storage) async fn supply_journal_forever(self: Rc<Self>) {
        while let Err(error) = self.journal.reclaim().await {
            self.do_without_spare(&error).await;
        }
        loop {
            while self.journal.wants_spare() && !self.trouble.journal_broken.get() {
                let record = async |number| {
                    self.checkpoints.push(&Record::JournalFileBytes(self.journal.file_bytes));
                    self.checkpoints.push(&Record::JournalFile(number));
                    self.checkpoints.commit().await
                };
                match self.journal.prepare_spare(record).await {
                    Ok(()) => self.trouble.journal_cannot_grow.set(false),
                    Err(error) => self.do_without_spare(&error).await,
                }
                self.due.commit.notify_one();
            }
            self.due.spare_journal_file.notified().await;
        }
    }

    async fn do_without_spare(&self, error: &StorageError) {
        if matches!(error, StorageError::Disk(error) if error.is_failed_sync()) {
            self.give_up_journal(error);
        } else if !self.trouble.journal_cannot_grow.replace(true) {
            tracing::warn!("{error}; small appends are slower until the journal can grow");
        }
        self.due.commit.notify_one();
        sleep(RETRY_AFTER).await;
    }

    pub(super) fn give_up_journal(&self, why: &dyn std::fmt::Display) {
        if !self.trouble.journal_broken.replace(true) {
            tracing::error!("{why}; until a restart, each commit syncs its own segment");
        }
    }

    pub(in crate::storage) async fn wipe_journal_forever(self: Rc<Self>) {
        let mut looks =
            interval_at(Instant::now() + LOOK_FOR_OVERDUE_EVERY, LOOK_FOR_OVERDUE_EVERY);
        loop {
            tokio::select! {
                biased;
                _ = looks.tick() => self.journal.retire_overdue(),
                () = self.due.wipe.notified() => {}
            }
            loop {
                self.due.spare_journal_file.notify_one();
                match self.journal.wipe_one().await {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(error) => tracing::warn!("old records stay in the journal: {error}"),
                }
            }
        }
    }
}
