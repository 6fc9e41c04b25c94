//! Opening, starting and closing a store.

use std::rc::Rc;

use tokio::task::spawn_local;

use super::checkpoint::{Checkpoint, Ending, Record, Saved};
use super::journal::Journal;
use super::layout::Run;
use super::pace::{FLAT_OUT, paced};
use super::partition::{Health, Phase};
use super::recovery::Findings;
use super::state_log::StateLog;
use super::write::writer::is_described;
use super::{Env, Partition, Recovered, Spec, StorageError, Store};
use crate::disk::SpacePriority;
use crate::kafka::format::names;

/// A store whose checkpoint is written. It may start once its run has begun.
pub struct Opened {
    store: Rc<Store>,
    recovered: Vec<(Rc<Partition>, Findings)>,
}

impl Store {
    /// Takes over recovered partitions, from any shard of the last run. `random` makes the journal's id.
    pub async fn open(
        env: Env,
        (run, shard): (Run, usize),
        random: u64,
        recovered: Vec<Recovered>,
    ) -> Result<Opened, StorageError> {
        let journal_id = run.journal_id(random);
        let journal = Journal::new(env.volume.clone(), shard, journal_id, env.journal_bytes);
        let partitions = recovered.iter().map(|it| (it.spec.id, it.saved.clone())).collect();
        let checkpoint =
            Checkpoint { journal: journal.durable_end(), partitions, ..Checkpoint::default() };
        let checkpoints = StateLog::create(
            &env.volume.with(SpacePriority::Vital),
            &run.checkpoint(shard),
            checkpoint,
        )
        .await?;
        let store = Rc::new(Self::new(env, journal, checkpoints));
        let adopt = |Recovered { spec, saved, findings }: Recovered| {
            let phase = if findings.interrupted_roll { Phase::Closing(None) } else { Phase::Ready };
            (store.insert(Partition::new(spec, saved, phase)), findings)
        };
        Ok(Opened { recovered: recovered.into_iter().map(adopt).collect(), store })
    }

    /// Takes on a partition, or its new settings. A new one's files follow in the background.
    pub fn add(self: &Rc<Self>, spec: Spec) {
        match self.partition(spec.id) {
            Some(partition) => partition.log.borrow_mut().config = spec.config,
            None => {
                let partition = self.insert(Partition::new(spec, Saved::default(), Phase::Missing));
                self.keep_up(&partition, self.env.clock.now());
            }
        }
    }

    fn insert(&self, partition: Partition) -> Rc<Partition> {
        let partition = Rc::new(partition);
        self.partitions.borrow_mut().insert(partition.id, partition.clone());
        partition
    }

    /// Refuses further appends, and leaves every file as Kafka's clean shutdown would.
    pub async fn close(&self) -> Result<(), StorageError> {
        self.closing.set(true);
        let healthy = self.partitions_where(|it| it.check_unfenced().is_ok());
        let close = async |partition: Rc<Partition>| match self.close_files(&partition).await {
            Err(StorageError::Removed) => Ok(()),
            // What the files lack then is in the checkpoint.
            Err(StorageError::Disk(error)) if error.is_full() && !error.is_failed_sync() => Ok(()),
            closed => closed,
        };
        let closed = paced(FLAT_OUT, healthy, close).await;
        self.checkpoint().await?;
        for partition in self.partitions_where(Partition::is_wholly_recorded) {
            self.checkpoints.push(&Record::Ending(partition.id, Ending::Exact));
        }
        closed.and(self.checkpoints.commit().await)
    }

    async fn close_files(&self, partition: &Rc<Partition>) -> Result<(), StorageError> {
        // Compaction gives up, unless it is in the middle of a swap.
        let _alone = partition.maintenance.lock().await;
        self.prepare_files(partition).await?;
        let writer = self.writer(partition).await?;
        partition.log.borrow_mut().active.index_max_timestamp();
        if !partition.is_settled() {
            self.mark_unrecorded(partition);
            writer.finish().await?;
        }
        Ok(())
    }

    /// Mends what recovery found and did not need to wait for.
    async fn mend(
        &self,
        partition: &Rc<Partition>,
        findings: Findings,
    ) -> Result<(), StorageError> {
        let _alone = partition.maintenance.lock().await;
        if partition.check_unfenced().is_err() {
            return Ok(());
        }
        for name in findings.expired_files {
            // By its turn, a live name could be that of a new topic's segment.
            let live = names::without_suffix(&name, names::DELETED).unwrap_or(&name);
            let waste = format!("{}/{live}.{}", partition.name, names::DELETED);
            if live == name {
                self.env.volume.rename(&format!("{}/{name}", partition.name), &waste).await?;
            }
            self.shredder.push_file(waste, 0);
        }
        for base in findings.bad_indexes {
            if partition.log.borrow().segment_of(base).base == base {
                self.rebuild_indexes(partition, base).await?;
            }
        }
        if !is_described(&self.env.volume, partition).await {
            self.writer(partition).await?.describe_partition().await?;
        }
        Ok(())
    }
}

impl Opened {
    pub fn start(self) -> Rc<Store> {
        let Self { store, mut recovered } = self;
        for (partition, findings) in &mut recovered {
            if let Some(error) = findings.fatal.take() {
                partition.set_health(Health::Offline(error));
            } else if let Some(error) = findings.damage.take() {
                partition.report_damage(&error);
            }
        }
        spawn_local(store.clone().commit_forever());
        spawn_local(store.clone().supply_journal_forever());
        spawn_local(store.clone().sweep_forever());
        spawn_local(store.clone().checkpoint_forever());
        spawn_local(store.clone().tick_forever());
        spawn_local(store.clone().wipe_journal_forever());
        spawn_local(store.clone().retain_forever());
        if let Some(backoff) = store.env.cleaner_backoff {
            spawn_local(store.clone().clean_forever(backoff));
        }
        let (shredder, volume) = (store.shredder.clone(), store.env.volume.clone());
        spawn_local(async move { shredder.run(&volume).await });
        let mender = store.clone();
        spawn_local(async move {
            for (partition, findings) in recovered {
                match mender.mend(&partition, findings).await {
                    Err(error) if error.is_damage() => partition.report_damage(&error),
                    Err(error) => partition.complain(&error),
                    Ok(()) => {}
                }
            }
        });
        store
    }
}
