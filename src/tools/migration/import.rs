//! `sapwood import`. It first checks all that it can without reading the logs, then copies the
//! logs, and last stores the catalog and commits the new directory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::error::MigrationError;
use super::import_settings::SettingsTranslator;
use super::node::KafkaNode;
use super::topics::{self, KafkaPartition, KafkaTopic, MovedPartition};
use super::{hanging_transactions, security};
use crate::base::config::{ConfigValues, Defaults, KafkaConfig, LogConfig};
use crate::base::expiry::{ExpiryState, Hold};
use crate::base::{PartitionId, Timestamp, Uuid};
use crate::broker::data_dir::DataDir;
use crate::catalog::{self, CatalogRecord, CatalogState, Leadership, Snapshot};
use crate::disk::{Blocking, Sharing};
use crate::storage::offline::transfer::{self, ImportedLog, Importer, Staging};
use crate::storage::state_log::StateMachine;
use crate::tools::repair::Progress;

/// New producer ids begin this far past the last one in the logs, since others may have been given
/// out and not yet used.
const PRODUCER_IDS_SKIPPED: i64 = 1 << 32;

/// The arguments of the command.
pub struct Import<'a> {
    pub log_dirs: &'a [PathBuf],
    pub data_dir: &'a Path,
    /// Kafka's `server.properties`.
    pub source_config: Option<&'a Path>,
    /// For a ZooKeeper cluster: the output of `kafka-topics --describe`.
    pub source_topics: Option<&'a Path>,
    /// The topics that may come in incomplete.
    pub accepted_losses: &'a [String],
    pub sharing: Option<Sharing>,
    pub is_dry_run: bool,
    pub now: Timestamp,
}

pub struct ImportSummary {
    pub partitions: Vec<MovedPartition>,
    pub catalog: Snapshot,
    /// What the operator should know.
    pub notes: Vec<String>,
}

impl Import<'_> {
    pub async fn run(&self, progress: &dyn Progress) -> Result<ImportSummary, MigrationError> {
        let mut node = KafkaNode::open(self.log_dirs, Blocking::read_only()).await?;
        if let Some(path) = self.source_topics {
            node.read_description(path)?;
        }
        let node_id = node.id();
        let config = self.source_config.map(|path| KafkaConfig::read(path, node_id)).transpose()?;
        let config = config.as_ref();
        let mut notes = Vec::new();
        let mut topics = topics::gather(&node, config, self.accepted_losses, &mut notes).await?;

        let mut state = CatalogState::default();
        let random_id = || Uuid::random(&mut fastrand::Rng::new()).to_string();
        let cluster_id = node.identity.cluster_id.clone().unwrap_or_else(random_id);
        state.apply(CatalogRecord::Identity { cluster_id, node_id });
        let mut translator = SettingsTranslator::new(&node, config);
        translator.broker_wide()?.into_iter().for_each(|record| state.apply(record));
        if let Some(image) = &node.image {
            let records = security::translate(image, &mut notes)?;
            records.into_iter().for_each(|record| state.apply(CatalogRecord::Security(record)));
        }
        for topic in &mut topics {
            topic.overrides = translator.of_topic(topic)?;
        }

        let target = self.open_target().await?;
        let staging = target.as_ref().map(|(_, staging)| staging);
        let defaults = &Snapshot::new(state.clone(), ConfigValues::default()).defaults;
        let logs = self.import_logs(&topics, defaults, staging, progress).await?;
        notes.extend(hanging_transactions::notes(&topics, &logs).await?);

        let mut moved = Vec::new();
        for KafkaTopic { name, id, overrides, partitions: sources } in topics {
            let is_compacted = LogConfig::resolve(&overrides, defaults).compact;
            let mut partitions = Vec::new();
            for KafkaPartition { id, log: source, .. } in sources {
                let log @ ImportedLog { torn_bytes, linked_bytes, epochs, .. } = &logs[&id];
                let dir = &source.dir;
                if *torn_bytes > 0 {
                    notes.push(format!("{dir} ends in {torn_bytes} bytes that are no whole batch; they were left out"));
                }
                if log.has_gaps() {
                    translator.check_policy_is_known(&name, &overrides)?;
                    if !is_compacted && source.clean_below.is_none() {
                        notes.push(format!("{dir} skips offsets; unless it was once compacted, Kafka has lost records there"));
                    }
                }
                moved.push(MovedPartition {
                    topic: name.clone(),
                    partition: id.index,
                    offsets: log.offsets(),
                    bytes: log.size_bytes(),
                    linked_bytes: *linked_bytes,
                });
                let epochs = epochs.clone();
                partitions.push(Leadership { replicas: vec![node_id], leader: node_id, epochs });
            }
            state.apply(CatalogRecord::TopicCreated { name, id, overrides, partitions });
        }
        let seen = logs.values().map(|log| log.last_producer_id + PRODUCER_IDS_SKIPPED);
        let recorded = node.image.iter().map(|image| image.next_producer_id);
        state.apply(CatalogRecord::ProducerIds { next: seen.chain(recorded).max().unwrap_or(0) });
        state.apply(CatalogRecord::Imported);
        notes.extend(translator.into_notes());
        if config.is_none() || !node.identity.is_kraft {
            let hold = Some(Hold::Import);
            state.apply(CatalogRecord::Expiry(ExpiryState { hold, ..ExpiryState::default() }));
            let note = "the broker will start with all expiry on hold. Check the settings of its \
                        topics, and then run `sapwood retention resume`";
            notes.push(note.into());
        }

        node.check_still_stopped()?;
        if let Some(staging) = staging {
            catalog::create_with_copy(&staging.volume, state.clone()).await?;
            transfer::commit_import(staging, logs).await?;
        }
        let catalog = Snapshot::new(state, ConfigValues::default());
        Ok(ImportSummary { partitions: moved, catalog, notes })
    }

    /// Locks the new directory, and begins staging in it. A dry run only checks it, and gets
    /// `None`.
    async fn open_target(&self) -> Result<Option<(DataDir, Staging)>, MigrationError> {
        let sources = Vec::from_iter(self.log_dirs.iter().map(PathBuf::as_path));
        let occupied = MigrationError::Occupied(self.data_dir.into());
        if self.is_dry_run {
            let is_occupied = DataDir::is_occupied(self.data_dir, &sources).await?;
            return if is_occupied { Err(occupied) } else { Ok(None) };
        }
        let target = DataDir::open_new_target(self.data_dir, &sources).await?.ok_or(occupied)?;
        let staging = Staging::begin(&target.volume).await?;
        Ok(Some((target, staging)))
    }

    async fn import_logs(
        &self,
        topics: &[KafkaTopic],
        defaults: &Defaults,
        staging: Option<&Staging>,
        progress: &dyn Progress,
    ) -> Result<BTreeMap<PartitionId, ImportedLog>, MigrationError> {
        let partitions = topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |partition| (topic, partition)));
        progress.expect(partitions.clone().map(|(_, partition)| partition.log.size_bytes()).sum());
        let Self { sharing, now, .. } = *self;
        let producer_expiry_ms = defaults.producer_expiry_ms();
        let importer = Importer { staging, sharing, now, producer_expiry_ms, progress };
        let import = async |(topic, partition): (&KafkaTopic, &KafkaPartition)| {
            let config = LogConfig::resolve(&topic.overrides, defaults);
            let next_epoch = |highest| partition.next_epoch(highest);
            let log = importer.import(&partition.log, partition.id, &config, next_epoch).await?;
            Ok((partition.id, log))
        };
        let logs = transfer::each_partition(partitions, import).await;
        Ok(logs.map_err(MigrationError::of_source)?.into_iter().collect())
    }
}
