//! `import`: all that can be refused is, and then the logs are copied and the catalog is made.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::node::Node;
use super::settings::Translator;
use super::topics::{self, Partition, Topic};
use super::{MigrationError, Moved, hanging, policy};
use crate::base::config::{KafkaConfig, LogConfig, Overrides, Values};
use crate::base::expiry::{ExpiryState, Hold};
use crate::base::{PartitionId, Timestamp, Uuid};
use crate::broker::data_dir::DataDir;
use crate::catalog::{self, History, Leadership, Record, Snapshot};
use crate::disk::{Blocking, Sharing};
use crate::storage::offline::transfer::{Adopted, Adoption, KafkaLog, Staging, each_partition};
use crate::storage::state_log::StateMachine;
use crate::tools::repair::Progress;

/// Past the last that is seen, since others may have been given out and not used.
const PRODUCER_IDS_SKIPPED: i64 = 1 << 32;

pub struct Import<'a> {
    pub log_dirs: &'a [PathBuf],
    pub data_dir: &'a Path,
    pub source_config: Option<&'a Path>,
    /// For a ZooKeeper cluster: the output of `kafka-topics --describe`.
    pub source_topics: Option<&'a Path>,
    /// The topics that may come in incomplete.
    pub accepted_losses: &'a [String],
    pub sharing: Option<Sharing>,
    pub is_dry_run: bool,
    pub now: Timestamp,
}

pub struct Imported {
    pub partitions: Vec<Moved>,
    pub catalog: Snapshot,
    /// What the operator should know.
    pub notes: Vec<String>,
}

impl Import<'_> {
    pub async fn run(&self, progress: &dyn Progress) -> Result<Imported, MigrationError> {
        let mut node = Node::open(self.log_dirs, Blocking::read_only()).await?;
        if let Some(path) = self.source_topics {
            node.describe(path)?;
        }
        let node_id = node.identity.node_id;
        let config = self.source_config.map(|path| KafkaConfig::read(path, node_id)).transpose()?;
        let (mut history, mut notes) = (History::default(), Vec::new());
        let topics =
            topics::gather(&node, config.as_ref(), self.accepted_losses, &mut notes).await?;

        let random_id = || Uuid::random(&mut fastrand::Rng::new()).to_string();
        let cluster_id = node.identity.cluster_id.clone().unwrap_or_else(random_id);
        history.apply(Record::Identity { cluster_id, node_id });
        let mut translator = Translator::new(&node, config.as_ref());
        translator.broker_wide()?.into_iter().for_each(|record| history.apply(record));
        if let Some(image) = &node.image {
            policy::translate(image, &mut notes)?
                .into_iter()
                .for_each(|it| history.apply(Record::Security(it)));
        }
        let overrides =
            topics.iter().map(|it| translator.of_topic(it)).collect::<Result<Vec<_>, _>>()?;

        let target = self.take_target().await?;
        let staging = match &target {
            Some(target) => Some(Staging::begin(&target.volume).await?),
            None => None,
        };
        let so_far = Snapshot::of(history.clone(), Values::default());
        let logs = self.adopt((&topics, &overrides), &so_far, staging.as_ref(), progress).await?;
        notes.extend(hanging::notes(&topics, &logs).await?);

        let mut partitions = Vec::new();
        for (Topic { name, id, partitions: kafkas }, overrides) in topics.into_iter().zip(overrides)
        {
            let mut leaderships = Vec::new();
            for (index, kafkas) in (0..).zip(kafkas) {
                let log = &logs[&PartitionId { topic: id, index }];
                if log.has_gaps() {
                    translator.check_compacted(&name, &overrides)?;
                }
                notes.extend(remarks(
                    &kafkas.log,
                    log,
                    &LogConfig::resolve(&overrides, &so_far.defaults),
                ));
                let (topic, offsets, Adopted { bytes, linked_bytes, epochs, .. }) =
                    (name.clone(), log.offsets(), log);
                partitions.push(Moved {
                    topic,
                    partition: index,
                    offsets,
                    bytes: *bytes,
                    linked_bytes: *linked_bytes,
                });
                leaderships.push(Leadership {
                    replicas: vec![node_id],
                    leader: node_id,
                    epochs: epochs.clone(),
                });
            }
            history.apply(Record::TopicCreated { name, id, overrides, partitions: leaderships });
        }
        let seen = logs.values().map(|it| it.last_producer_id + PRODUCER_IDS_SKIPPED);
        let next = seen.chain(node.image.iter().map(|it| it.next_producer_id)).max().unwrap_or(0);
        history.apply(Record::ProducerIds { next });
        history.apply(Record::Imported);
        notes.extend(translator.into_notes());
        if config.is_none() || !node.identity.is_kraft {
            history.apply(Record::Expiry(ExpiryState {
                hold: Some(Hold::Import),
                ..ExpiryState::default()
            }));
            notes.push(
                "the broker will start with all expiry on hold. Check the settings of its topics, and then \
                 run `sapwood retention resume`"
                    .into(),
            );
        }

        node.check_still_stopped()?;
        if let Some(staging) = staging {
            catalog::store_both(&staging.volume, history.clone()).await?;
            staging.commit_import(logs.into_values().collect()).await?;
        }
        Ok(Imported { partitions, catalog: Snapshot::of(history, Values::default()), notes })
    }

    /// `None` in a dry run.
    async fn take_target(&self) -> Result<Option<DataDir>, MigrationError> {
        let sources = Vec::from_iter(self.log_dirs.iter().map(PathBuf::as_path));
        let occupied = || MigrationError::Occupied(self.data_dir.into());
        if !self.is_dry_run {
            let target = DataDir::open_new_target(self.data_dir, &sources).await?;
            return target.map(Some).ok_or_else(occupied);
        }
        if DataDir::is_occupied(self.data_dir, &sources).await? {
            Err(occupied())
        } else {
            Ok(None)
        }
    }

    async fn adopt(
        &self,
        (topics, overrides): (&[Topic], &[Overrides]),
        catalog: &Snapshot,
        staging: Option<&Staging>,
        progress: &dyn Progress,
    ) -> Result<BTreeMap<PartitionId, Adopted>, MigrationError> {
        let configs =
            Vec::from_iter(overrides.iter().map(|it| LogConfig::resolve(it, &catalog.defaults)));
        let partitions = topics.iter().zip(&configs).flat_map(|(topic, config)| {
            (0..)
                .zip(&topic.partitions)
                .map(move |(index, it)| (it, PartitionId { topic: topic.id, index }, config))
        });
        progress.expect(partitions.clone().map(|(it, ..)| it.log.size_bytes()).sum());
        let producer_expiry_ms = catalog.defaults.producer_expiry_ms();
        let adoption = Adoption {
            staging,
            sharing: self.sharing,
            now: self.now,
            producer_expiry_ms,
            progress,
        };
        let adopt = async |(partition, id, config): (&Partition, PartitionId, &LogConfig)| {
            adoption
                .adopt((&partition.log, id, config), |highest| partition.next_epoch(highest))
                .await
        };
        let logs = each_partition(partitions, adopt).await.map_err(MigrationError::of_source)?;
        Ok(logs.into_iter().map(|log| (log.id, log)).collect())
    }
}

/// What is missing from a log, and should not be.
fn remarks(kafkas: &KafkaLog, log: &Adopted, config: &LogConfig) -> impl Iterator<Item = String> {
    let (dir, bytes) = (&kafkas.dir, log.torn_bytes);
    let torn = (bytes > 0).then(|| {
        format!("{dir} ends in {bytes} bytes that are no whole batch; they were left out")
    });
    let has_holes = log.has_gaps() && !config.compact && kafkas.clean_below.is_none();
    let holes = has_holes.then(|| {
        format!("{dir} skips offsets; unless it was once compacted, Kafka has lost records there")
    });
    torn.into_iter().chain(holes)
}
