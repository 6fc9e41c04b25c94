//! `export`: a stopped daemon's topics, into the empty ones of a stopped Kafka.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::checkpoint_file::{self, LOG_STARTS, Offsets, RECOVERY_POINTS};
use super::export_settings::ExportSettings;
use super::image::TOPIC;
use super::node::Node;
use super::{MigrationError, Moved};
use crate::broker::data_dir::{self, DataDir, TakeError, read_catalog};
use crate::catalog::{Snapshot, Topic, is_internal};
use crate::disk::{Blocking, SyncPoint};
use crate::storage::offline::transfer::{Export, KafkaLog, each_partition, has_been_served};
use crate::storage::{Spec, layout};
use crate::tools::repair::Progress;

/// Kafka does not start while a log directory holds a directory that is not a partition's. So with this
/// one there, it cannot serve logs that are only partly filled, or give out their offsets again.
const UNFINISHED: &str = "sapwood-export-is-unfinished";

pub struct TopicsToCreate {
    /// For each topic, the arguments with which `kafka-topics --create` makes its like.
    pub lines: Vec<String>,
    /// Whether they have the broker's retention and compaction, as opposed to none.
    pub expire: bool,
}

/// The daemon may be running.
pub async fn topics_to_create(data_dir: &Path) -> Result<TopicsToCreate, MigrationError> {
    let volume = data_dir::for_reading(data_dir);
    layout::expect_formatted(&volume).await.map_err(TakeError::from)?;
    let (_, catalog) = read_catalog(&volume).await?;
    let settings = ExportSettings::of(&catalog, has_been_served(&volume).await?);
    let line = |topic: &Topic| {
        let settings = settings.of_topic(topic).into_iter();
        let settings =
            String::from_iter(settings.map(|(key, value)| format!(" --config {key}={value}")));
        let (name, count) = (&topic.name, topic.partitions.len());
        format!("--topic={name} --partitions {count} --replication-factor 1{settings}")
    };
    Ok(TopicsToCreate { lines: exported(&catalog).map(line).collect(), expire: settings.expires })
}

pub async fn export(
    data_dir: &Path,
    log_dirs: &[PathBuf],
    progress: &dyn Progress,
) -> Result<Vec<Moved>, MigrationError> {
    let stopped = DataDir::open(data_dir, false).await?;
    let (_, catalog) = read_catalog(&stopped.volume).await?;
    let settings = ExportSettings::of(&catalog, has_been_served(&stopped.volume).await?);
    let node = Node::open(log_dirs, Blocking::new(false)).await?;
    let (pairs, export) =
        (pair_up(&catalog, &settings, &node).await?, Export::of(&stopped.volume, progress).await?);
    for (spec, kafkas) in &pairs {
        export.check(spec, kafkas).await?;
        progress.expect(export.size_bytes(spec.id));
    }
    for dir in &node.dirs {
        dir.volume.create_dir(UNFINISHED).await?;
        dir.volume.sync_dir("", SyncPoint::Staged).await?;
    }
    let put = async |(spec, kafkas): &(Spec, KafkaLog)| {
        let (topic, partition, bytes) =
            (spec.topic_name.to_string(), spec.id.index, export.size_bytes(spec.id));
        let offsets = export.put(spec, kafkas).await?;
        Ok::<_, MigrationError>(Moved { topic, partition, offsets, bytes, linked_bytes: 0 })
    };
    let mut moved = each_partition(&pairs, put).await?;
    moved.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));

    for (place, dir) in node.dirs.iter().enumerate() {
        let keyed = moved.iter().map(|it| ((it.topic.clone(), it.partition), &it.offsets));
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

/// Groups and transactions stay behind, since their records name topics by id.
fn exported(catalog: &Snapshot) -> impl Iterator<Item = &Topic> {
    catalog.topics().map(|topic| &**topic).filter(|topic| !is_internal(&topic.name))
}

/// Each of our partitions with Kafka's.
async fn pair_up(
    catalog: &Snapshot,
    settings: &ExportSettings,
    node: &Node,
) -> Result<Vec<(Spec, KafkaLog)>, MigrationError> {
    let image = node.image.as_ref().ok_or(MigrationError::ZooKeeper)?;
    let theirs = BTreeMap::from_iter(image.topics.iter().map(|(id, it)| (&*it.name, (*id, it))));
    let (mut pairs, mut uncreated, mut shared, mut missing) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for topic in exported(catalog) {
        let keeps_records = settings.is_kept_by(topic, image.settings_of(TOPIC, &topic.name));
        let twin = theirs
            .get(&*topic.name)
            .filter(|(_, it)| it.partitions.len() == topic.partitions.len());
        let Some((id, twin)) = twin.filter(|_| keeps_records) else {
            uncreated.push(topic.name.to_string());
            continue;
        };
        for (spec, record) in
            (0..).map_while(|index| topic.spec(index)).zip(twin.partitions.values())
        {
            match node.log(&topic.name, spec.id.index).await? {
                _ if record.replicas != [node.identity.node_id] => shared.push(spec.name()),
                Some((log, found)) if found.is_none_or(|found| found == *id) => {
                    let dir = &node.dirs[node.partitions[&(twin.name.clone(), spec.id.index)]];
                    // A start that an unfinished export has stopped takes the mark of the clean stop away.
                    if !dir.is_clean && dir.volume.list(UNFINISHED).await.is_err() {
                        return Err(MigrationError::Unclean(dir.volume.root().into()));
                    }
                    pairs.push((spec, log));
                }
                _ => missing.push(spec.name()),
            }
        }
    }
    match () {
        () if !uncreated.is_empty() => Err(MigrationError::Uncreated(uncreated)),
        () if !shared.is_empty() => Err(MigrationError::NotOnlyHere(shared)),
        () if !missing.is_empty() => Err(MigrationError::Missing(missing)),
        () => Ok(pairs),
    }
}
