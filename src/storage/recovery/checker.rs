//! The part of a start that serving does not wait for.
//!
//! The end of a partition at rest is known without a look at its files. They are compared with the
//! checkpoint when they are first needed, and all of them in the background, so that damage is
//! reported even if no client comes. No record is read or appended before that comparison.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use rustc_hash::FxHashMap;
use tokio::sync::{SetOnce, mpsc};
use tokio::time::sleep;

use super::leftovers::{finish_swap, remove_empty_successor, remove_orphans};
use super::recovered::PartitionFaults;
use super::survey::Survey;
use super::torn_end::SegmentEnd;
use crate::base::PartitionId;
use crate::disk::SpacePriority;
use crate::kafka::format::names;
use crate::storage::aside::AsideWriter;
use crate::storage::checkpoint::SavedPartition;
use crate::storage::layout::Run;
use crate::storage::maintenance::FileDeleter;
use crate::storage::partition::writer::has_text_files;
use crate::storage::partition::{CheckRequest, Files, Partition, PartitionTable, Writer};
use crate::storage::read::Indexes;
use crate::storage::tasks::{BACKGROUND, FOREGROUND, RETRY_AFTER, run_all};
use crate::storage::{StorageError, StoreEnv};

/// How many of a shard's partitions at rest are checked before the broker serves. So a broker of
/// an ordinary size has reported any missing file by then, however busy its machine is.
const CHECKED_FIRST: usize = 500;

pub struct Checker {
    env: StoreEnv,
    run: Run,
    partitions: Rc<PartitionTable>,
    files: Rc<Files>,
    indexes: Rc<Indexes>,
    deleter: Rc<FileDeleter>,
    /// The partitions that have files to remove or indexes to rebuild.
    untidy: RefCell<FxHashMap<PartitionId, PartitionFaults>>,
    first_checked: SetOnce<()>,
}

impl Checker {
    pub fn new(
        env: &StoreEnv,
        run: Run,
        partitions: Rc<PartitionTable>,
        files: Rc<Files>,
        indexes: Rc<Indexes>,
        deleter: Rc<FileDeleter>,
    ) -> Self {
        let volume = env.volume.with_priority(SpacePriority::Critical);
        let env = StoreEnv { volume, ..env.clone() };
        let (untidy, first_checked) = Default::default();
        Self { env, run, partitions, files, indexes, deleter, untidy, first_checked }
    }

    /// Tells the operator of what has been found in a partition, and keeps the rest for later.
    pub fn report(&self, partition: &Partition, mut faults: PartitionFaults) {
        if let Some(error) = faults.fatal.take() {
            return partition.take_offline(error);
        } else if let Some(error) = faults.damage.take() {
            partition.report_damage(&error);
        }
        if !faults.bad_indexes.is_empty() || !faults.expired_files.is_empty() {
            self.untidy.borrow_mut().insert(partition.id, faults);
        }
    }

    /// Waits until the first [`CHECKED_FIRST`] partitions have had their turn.
    pub async fn first_checked(&self) {
        self.first_checked.wait().await;
    }

    /// The task that checks the partitions that someone is waiting for. It ends with the last.
    pub async fn serve(self: Rc<Self>, mut requests: mpsc::UnboundedReceiver<CheckRequest>) {
        let answer = async |CheckRequest { partition, answer }| {
            let _ = answer.send(match self.partitions.get(partition) {
                Some(partition) => self.check(&partition).await,
                None => Err(StorageError::Removed),
            });
        };
        let requests = stream::poll_fn(|context| requests.poll_recv(context));
        requests.for_each_concurrent(FOREGROUND, &answer).await;
    }

    /// The task that checks all the `recovered` partitions, and then tidies their directories.
    pub async fn sweep(self: Rc<Self>, mut recovered: Vec<Rc<Partition>>) {
        // A topic's directories were made in this order, so they lie close together on the disk.
        recovered.sort_unstable_by_key(|partition| partition.id);
        let each = || recovered.iter().take_while(|_| !self.partitions.is_closing());
        let check = async |partition: &Rc<Partition>| {
            self.check(partition).await.inspect_err(|error| partition.warn(error))
        };
        let unchecked = each().filter(|partition| partition.state().is_unchecked());
        let _ = run_all(BACKGROUND, unchecked.take(CHECKED_FIRST), check).await;
        let _ = self.first_checked.set(());
        while run_all(BACKGROUND, each(), check).await.is_err() {
            sleep(RETRY_AFTER).await;
        }
        let tidy = async |partition: &Rc<Partition>| {
            match self.tidy(partition).await {
                Err(error) if error.is_damage() => partition.report_damage(&error),
                Err(error) => partition.warn(&error),
                Ok(()) => {}
            }
            Ok(())
        };
        let _ = run_all(BACKGROUND, each(), tidy).await;
    }

    /// Checks the partition, unless that has been done. It fails only for a shortage that may pass.
    /// Any other failure takes the partition offline, as it would in recovery.
    async fn check(&self, partition: &Partition) -> Result<(), StorageError> {
        if !partition.state().is_unchecked() {
            return Ok(());
        }
        let writer = Writer::lock_to_check(&self.files, partition).await;
        // During that wait, another task may have checked the partition, or its topic may have gone.
        if !partition.state().is_unchecked() {
            return Ok(());
        }
        match self.compare(partition, &writer?).await {
            Ok(faults) => self.report(partition, faults),
            Err(error) if error.is_damage() => partition.take_offline(error),
            // A second check would find the change made, and would not know that it is not durable.
            Err(StorageError::Disk(error)) if error.is_failed_sync() => {
                partition.take_offline(error.into());
            }
            Err(error) => return Err(error),
        }
        partition.state_mut().files_checked();
        Ok(())
    }

    async fn compare(
        &self,
        partition: &Partition,
        writer: &Writer<'_>,
    ) -> Result<PartitionFaults, StorageError> {
        let Self { env, run, files, .. } = self;
        // A partition at rest has no swap to finish, so this only removes compaction's drafts.
        let listing = finish_swap(&env.volume, &partition.name, &SavedPartition::default()).await?;
        let (survey, faults) = Survey::take(env, *run, partition, writer, listing).await?;
        let segment = SegmentEnd { env, files, partition };
        let (recorded_len, _) = segment.end();
        if survey.active_len > recorded_len {
            // No append was taken past the recorded end. This is padding that a power cut has
            // brought back, or else not the broker's.
            let PartitionId { topic, index } = partition.id;
            let name = format!("{}-{topic}-{index}.{}", run.number, names::LOG);
            let mut aside = AsideWriter::new(env.clock.now(), format_args!("{name}"));
            segment.set_aside(recorded_len..survey.active_len, &mut aside).await?;
            writer.cut(names::LOG, recorded_len).await?;
        }
        if let Some(base) = survey.empty_successor {
            remove_empty_successor(&env.volume, partition, base).await?;
            remove_orphans(&env.volume, partition, &env.volume.list(&partition.name).await?)
                .await?;
        }
        Ok(faults)
    }

    /// Removes the expired files, rebuilds the bad indexes, and mends the text files.
    async fn tidy(&self, partition: &Rc<Partition>) -> Result<(), StorageError> {
        let found = self.untidy.borrow_mut().remove(&partition.id).unwrap_or_default();
        let _maintenance = partition.locks.maintenance.lock().await;
        if partition.state().check_not_failed().is_err() {
            return Ok(());
        }
        for name in found.expired_files {
            // Only `.deleted` names are queued. By the time the deleter gets to a segment's own
            // name, it could be that of a new topic's segment.
            let live = names::without_suffix(&name, names::DELETED).unwrap_or(&name);
            let deleted = format!("{}/{live}.{}", partition.name, names::DELETED);
            if live == name {
                self.files.volume.rename(&format!("{}/{name}", partition.name), &deleted).await?;
            }
            self.deleter.push_file(deleted, 0);
        }
        for base in found.bad_indexes {
            if partition.log().segment_of(base).base == base {
                self.indexes.rebuild_if_wrong(partition, base).await?;
            }
        }
        // The permit covers the descriptor with which the files are read.
        let writer = Writer::lock(&self.files, partition).await?;
        if !has_text_files(&self.env.volume, partition).await {
            writer.write_text_files().await?;
        }
        Ok(())
    }
}
