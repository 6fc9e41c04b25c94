//! Opening, starting and closing a store.

use std::rc::Rc;

use tokio::task::spawn_local;

use super::checkpoint::Checkpoint;
use super::journal::Journal;
use super::layout::Run;
use super::log::Progress;
use super::pace::{FLAT_OUT, paced};
use super::partition::{Health, Phase};
use super::record_log::RecordLog;
use super::recovery::Findings;
use super::{Env, Partition, Recovered, Spec, StorageError, Store};

/// A store whose checkpoint is written. It may start once its run has begun.
pub struct Opened {
    store: Rc<Store>,
    recovered: Vec<(Rc<Partition>, Findings)>,
}

impl Store {
    /// Takes over recovered partitions, from any shard of the last run. `journal_id` is random.
    pub async fn open(
        env: Env,
        (run, shard): (Run, usize),
        journal_id: u64,
        recovered: Vec<Recovered>,
    ) -> Result<Opened, StorageError> {
        let journal = Journal::new(env.volume.clone(), shard, journal_id, env.journal_bytes);
        let partitions = recovered.iter().map(|it| (it.spec.id, it.saved.clone())).collect();
        let checkpoint = Checkpoint { journal: journal.durable_end(), partitions };
        let checkpoints =
            RecordLog::create(&env.volume, &run.checkpoint(shard), checkpoint).await?;
        let store = Rc::new(Self::new(env, journal, checkpoints));
        let adopt = |Recovered { spec, saved, findings }: Recovered| {
            let phase = if findings.interrupted_roll { Phase::Closing(None) } else { Phase::Ready };
            (store.insert(Partition::new(spec, saved.closed, saved.progress, phase)), findings)
        };
        Ok(Opened { recovered: recovered.into_iter().map(adopt).collect(), store })
    }

    /// Takes on a partition, unless it has it already. A new one's files follow in the background.
    pub fn add(self: &Rc<Self>, spec: Spec) {
        if self.partition(spec.id).is_none() {
            let partition = Partition::new(spec, Vec::new(), Progress::default(), Phase::Missing);
            self.keep_up(&self.insert(partition), self.env.clock.now());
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
        let partitions: Vec<_> = self.partitions.borrow().values().cloned().collect();
        let healthy = partitions.into_iter().filter(|it| it.check_unfenced().is_ok());
        let close = async |partition: Rc<Partition>| {
            self.prepare_files(&partition).await?;
            let writer = self.writer(&partition).await?;
            partition.log.borrow_mut().active.index_max_timestamp();
            if !partition.is_settled() {
                self.mark_unrecorded(&partition);
                writer.finish().await?;
            }
            Ok(())
        };
        paced(FLAT_OUT, healthy, close).await.and(self.checkpoint().await)
    }

    /// Mends what recovery found and did not need to wait for.
    async fn mend(
        &self,
        partition: &Rc<Partition>,
        findings: Findings,
    ) -> Result<(), StorageError> {
        if findings.undescribed {
            self.writer(partition).await?.describe_partition().await?;
        }
        for base in findings.bad_indexes {
            self.rebuild_indexes(partition, base).await?;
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
        let mender = store.clone();
        spawn_local(async move {
            for (partition, findings) in recovered {
                if let Err(error) = mender.mend(&partition, findings).await {
                    partition.report_damage(&error);
                }
            }
        });
        store
    }
}
