//! `sapwood export`: copying a stopped daemon's topics into the empty ones of a stopped Kafka node.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::checkpoint_file::{self, LOG_STARTS, Offsets, RECOVERY_POINTS};
use super::error::{MigrationError, refuse_any};
use super::export_settings::ExportSettings;
use super::image::TOPIC;
use super::node::KafkaNode;
use super::topics::MovedPartition;
use crate::broker::data_dir::{self, DataDir, DataDirError, read_catalog};
use crate::catalog::{Snapshot, Topic, is_internal};
use crate::disk::{Blocking, SyncPoint};
use crate::storage::offline::transfer::{Exporter, KafkaLog, each_partition, has_been_served};
use crate::storage::{PartitionSpec, StorageError, layout};
use crate::tools::repair::Progress;

/// Kafka does not start while a log directory holds a directory that is not a partition's. So with
/// this one there, it cannot serve logs that are only partly filled, or give out their offsets
/// again.
const UNFINISHED: &str = "sapwood-export-is-unfinished";

pub struct TopicsToCreate {
    /// For each topic, the arguments with which `kafka-topics --create` makes one like it.
    pub lines: Vec<String>,
    /// Whether the topics have the broker's retention and compaction, as opposed to none.
    pub expire: bool,
}

/// Describes the topics that Kafka must have before an export. The daemon may be running.
pub async fn topics_to_create(data_dir: &Path) -> Result<TopicsToCreate, MigrationError> {
    let volume = data_dir::for_reading(data_dir);
    layout::expect_formatted(&volume).await.map_err(DataDirError::from)?;
    let catalog = read_catalog(&volume).await?;
    let settings = ExportSettings::of(&catalog, has_been_served(&volume).await?);
    let line = |topic @ Topic { name, partitions, .. }: &Topic| {
        let configs = settings.of_topic(topic).into_iter();
        let flags =
            String::from_iter(configs.map(|(key, value)| format!(" --config {key}={value}")));
        format!("--topic={name} --partitions {} --replication-factor 1{flags}", partitions.len())
    };
    Ok(TopicsToCreate { lines: exported(&catalog).map(line).collect(), expire: settings.expires })
}

/// Checks every partition, and only then changes Kafka's directories. Returns the partitions in
/// order.
pub async fn export(
    data_dir: &Path,
    log_dirs: &[PathBuf],
    progress: &dyn Progress,
) -> Result<Vec<MovedPartition>, MigrationError> {
    let source = DataDir::open(data_dir, false).await?;
    let catalog = read_catalog(&source.volume).await?;
    let settings = ExportSettings::of(&catalog, has_been_served(&source.volume).await?);
    let node = KafkaNode::open(log_dirs, Blocking::new(false)).await?;
    let pairs = find_targets(&catalog, &settings, &node).await?;
    let exporter = Exporter::of(&source.volume, progress).await?;
    for (spec, target) in &pairs {
        exporter.check(spec, target).await?;
        progress.expect(exporter.size_bytes(spec.id));
    }
    for dir in &node.dirs {
        dir.volume.create_dir(UNFINISHED).await?;
        dir.volume.sync_dir("", SyncPoint::Staged).await?;
    }
    let export = async |(spec, target): &(PartitionSpec, KafkaLog)| {
        let offsets = exporter.export(spec, target).await?;
        let topic = spec.topic_name.to_string();
        let partition = spec.id.index;
        let bytes = exporter.size_bytes(spec.id);
        Ok::<_, StorageError>(MovedPartition { topic, partition, offsets, bytes, linked_bytes: 0 })
    };
    let mut moved = each_partition(&pairs, export).await?;
    moved.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));

    for (place, dir) in node.dirs.iter().enumerate() {
        let keyed = moved.iter().map(|log| ((log.topic.clone(), log.partition), &log.offsets));
        let here = keyed.filter(|(key, _)| node.partitions[key] == place);
        let (starts, ends): (Offsets, Offsets) =
            here.map(|(key, offsets)| ((key.clone(), offsets.start), (key, offsets.end))).unzip();
        if !starts.is_empty() {
            checkpoint_file::update(&dir.volume, LOG_STARTS, starts).await?;
            checkpoint_file::update(&dir.volume, RECOVERY_POINTS, ends).await?;
        }
    }
    for dir in &node.dirs {
        dir.volume.remove_dir(UNFINISHED).await?;
        dir.volume.sync_dir("", SyncPoint::Staged).await?;
    }
    node.check_still_stopped().map(|()| moved)
}

/// The topics to export. Those of groups and transactions stay behind, since their records name
/// topics by id, and Kafka's topics have other ids.
fn exported(catalog: &Snapshot) -> impl Iterator<Item = &Topic> {
    catalog.topics().map(|topic| &**topic).filter(|topic| !is_internal(&topic.name))
}

/// Pairs each of our partitions with the one that Kafka has made for it.
async fn find_targets(
    catalog: &Snapshot,
    settings: &ExportSettings,
    node: &KafkaNode,
) -> Result<Vec<(PartitionSpec, KafkaLog)>, MigrationError> {
    let image = node.image.as_ref().ok_or(MigrationError::ZooKeeper)?;
    let ids = BTreeMap::from_iter(image.topics.iter().map(|(id, topic)| (&*topic.name, *id)));
    let mut pairs = Vec::new();
    let [mut uncreated, mut replicated, mut missing] = [const { Vec::new() }; 3];
    for topic in exported(catalog) {
        let keeps_records = settings.is_kept_by(topic, image.settings_of(TOPIC, &topic.name));
        let is_alike = |id: &&_| image.topics[*id].partitions.len() == topic.partitions.len();
        let Some(id) = ids.get(&*topic.name).filter(is_alike).filter(|_| keeps_records) else {
            uncreated.push(topic.name.to_string());
            continue;
        };
        let specs = (0..).map_while(|index| topic.spec(index));
        for (spec, record) in specs.zip(image.topics[id].partitions.values()) {
            match node.log(&topic.name, spec.id.index, &mut Some(*id)).await? {
                _ if record.replicas != [node.id()] => replicated.push(spec.name()),
                // A start that an unfinished export has stopped takes the mark of the clean stop
                // away.
                Some(log) if !node.is_clean(&log) && log.volume.list(UNFINISHED).await.is_err() => {
                    return Err(MigrationError::UncleanStop(log.volume.root().into()));
                }
                Some(log) => pairs.push((spec, log)),
                None => missing.push(spec.name()),
            }
        }
    }
    refuse_any(uncreated, MigrationError::TopicsNotCreated)?;
    refuse_any(replicated, MigrationError::HasOtherReplicas)?;
    refuse_any(missing, MigrationError::MissingPartitions).map(|()| pairs)
}
