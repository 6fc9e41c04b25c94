//! A stopped Kafka node: who it is, its metadata, and where each of its partitions lies.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::checkpoint_file::{self, CLEANER_OFFSETS, LOG_STARTS, Offsets, RECOVERY_POINTS};
use super::error::MigrationError;
use super::image::MetadataImage;
use super::topic_description;
use crate::base::config::properties;
use crate::base::{Offset, Uuid};
use crate::catalog::METADATA_TOPIC;
use crate::disk::{Blocking, DiskError, FileLock, Volume};
use crate::kafka::format::names;
use crate::storage::layout::KAFKA_META_PROPERTIES;
use crate::storage::offline::transfer::KafkaLog;

const LOCK: &str = ".lock";
const CLEAN_STOP: &str = ".kafka_cleanshutdown";
/// The first level of `metadata.version` that Kafka 3 does not know.
const KAFKA_4_METADATA_LEVEL: i16 = 22;

pub struct KafkaNode {
    pub identity: Identity,
    /// The cluster's metadata. It is `None` if that is in ZooKeeper, and no
    /// [description](Self::read_description) has been given.
    pub image: Option<MetadataImage>,
    pub dirs: Vec<LogDir>,
    /// The place in `dirs` of each partition, by topic name and index. A directory that Kafka is
    /// deleting has another name, and is not listed.
    pub partitions: BTreeMap<(String, i32), usize>,
}

/// What `meta.properties` says, which is the same in all of a node's log directories.
#[derive(PartialEq)]
pub struct Identity {
    pub node_id: i32,
    pub cluster_id: Option<String>,
    pub is_kraft: bool,
}

/// One of the node's `log.dirs`, with the offsets in its checkpoint files.
pub struct LogDir {
    pub volume: Volume,
    /// Whether Kafka was stopped cleanly, and so has flushed every log.
    is_clean: bool,
    starts: Offsets,
    recovery_points: Offsets,
    cleaner_offsets: Offsets,
    /// Kafka's lock. A clean stop removes its file, and then there is none to hold.
    lock: Option<FileLock>,
}

impl KafkaNode {
    /// Locks the node's log directories against Kafka, and loads its metadata.
    pub async fn open(paths: &[PathBuf], disk: Blocking) -> Result<Self, MigrationError> {
        let mut identity = None;
        let mut dirs = Vec::<LogDir>::new();
        let mut partitions = BTreeMap::new();
        for path in paths {
            let volume = Volume::new(Rc::new(disk), path);
            let entries = volume.list("").await?;
            let own = Identity::read(&volume).await?;
            if identity.as_ref().is_some_and(|first| *first != own) {
                return Err(MigrationError::SeveralNodes(paths[0].clone(), path.clone()));
            }
            identity = Some(own);
            let lock = keep_kafka_out(path)?;
            for entry in entries.iter().filter(|entry| entry.len.is_none()) {
                let Some((topic, index)) = names::partition_of(&entry.name) else { continue };
                if let Some(other) = partitions.insert((topic.to_owned(), index), dirs.len()) {
                    let other = paths[other].join(&entry.name);
                    return Err(MigrationError::DuplicatePartition(other, path.join(&entry.name)));
                }
            }
            dirs.push(LogDir {
                is_clean: volume.exists(CLEAN_STOP).await?,
                starts: checkpoint_file::read(&volume, LOG_STARTS).await?,
                recovery_points: checkpoint_file::read(&volume, RECOVERY_POINTS).await?,
                cleaner_offsets: checkpoint_file::read(&volume, CLEANER_OFFSETS).await?,
                volume,
                lock,
            });
        }
        let identity = identity.ok_or(MigrationError::NoMetadata)?;
        let image = match partitions.remove(&(METADATA_TOPIC.into(), 0)) {
            // A cluster that is migrating to KRaft has a metadata log, but that may be incomplete.
            _ if !identity.is_kraft => None,
            None => return Err(MigrationError::NoMetadata),
            Some(place) => {
                let dir = names::partition_dir(METADATA_TOPIC, 0);
                let listed = KafkaLog::list(&dirs[place].volume, &dir).await;
                let mut log = listed.map_err(MigrationError::of_source)?;
                // A directory for the metadata alone has no mark of a clean stop, so any other's
                // counts.
                if dirs.iter().any(|dir| dir.is_clean) {
                    log.recovery_point = Offset::MAX;
                }
                Some(MetadataImage::load(&log).await?)
            }
        };
        Ok(Self { identity, image, dirs, partitions })
    }

    /// Takes the topics of a ZooKeeper cluster from a file with the output of `kafka-topics
    /// --describe`.
    pub fn read_description(&mut self, path: &Path) -> Result<(), MigrationError> {
        if self.identity.is_kraft {
            return Err(MigrationError::NeedlessDescription);
        }
        self.image = Some(topic_description::read(path)?);
        Ok(())
    }

    pub fn id(&self) -> i32 {
        self.identity.node_id
    }

    /// Whether Kafka was stopped cleanly on the log directory that holds `log`.
    pub fn is_clean(&self, log: &KafkaLog) -> bool {
        self.dirs.iter().any(|dir| dir.is_clean && dir.volume.root() == log.volume.root())
    }

    pub fn is_before_kafka_4(&self) -> bool {
        let broker = self.image.as_ref().and_then(|image| image.brokers.get(&self.id()));
        let level = broker.map(|broker| broker.metadata_level);
        !self.identity.is_kraft || level.is_some_and(|level| level < KAFKA_4_METADATA_LEVEL)
    }

    /// Lists a partition's log. Returns `None` if the node lacks it, or has only what is left of a
    /// deleted topic with another id. If `topic_id` is unknown, it is set from the log's directory.
    pub async fn log(
        &self,
        topic: &str,
        index: i32,
        topic_id: &mut Option<Uuid>,
    ) -> Result<Option<KafkaLog>, MigrationError> {
        let key = (topic.to_owned(), index);
        let Some(&place) = self.partitions.get(&key) else { return Ok(None) };
        let dir = &self.dirs[place];
        let listed = KafkaLog::list(&dir.volume, &names::partition_dir(topic, index)).await;
        let mut log = listed.map_err(MigrationError::of_source)?;
        log.start = dir.starts.get(&key).copied().unwrap_or_default();
        let recovery_point = dir.recovery_points.get(&key).copied().unwrap_or_default();
        log.recovery_point = if dir.is_clean { Offset::MAX } else { recovery_point };
        log.clean_below = dir.cleaner_offsets.get(&key).copied();
        let metadata = format!("{}/{}", log.dir, names::PARTITION_METADATA);
        let found =
            dir.volume.read_if_exists(&metadata).await?.and_then(|text| names::topic_id_in(&text));
        Ok(found.is_none_or(|found| found == *topic_id.get_or_insert(found)).then_some(log))
    }

    /// Fails if Kafka has started meanwhile, which only a directory without a lock file allows.
    pub fn check_still_stopped(&self) -> Result<(), MigrationError> {
        let mut unheld = self.dirs.iter().filter(|dir| dir.lock.is_none());
        unheld.try_for_each(|dir| keep_kafka_out(dir.volume.root()).map(drop))
    }
}

/// Takes the lock that Kafka takes when it starts. Returns `None` if there is no lock file.
fn keep_kafka_out(dir: &Path) -> Result<Option<FileLock>, MigrationError> {
    match FileLock::take_against_java(&dir.join(LOCK)) {
        Ok(None) => Err(MigrationError::KafkaRunning(dir.into())),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        lock => Ok(lock.map_err(|cause| DiskError::new("lock", &dir.join(LOCK), cause))?),
    }
}

impl Identity {
    async fn read(volume: &Volume) -> Result<Self, MigrationError> {
        let bytes = volume.read_if_exists(KAFKA_META_PROPERTIES).await?.unwrap_or_default();
        let properties = properties::parse(&bytes).unwrap_or_default();
        let get =
            |key| properties.iter().rfind(|line| line.key == key).map(|line| line.value.trim());
        let node_id = get("node.id").or(get("broker.id")).and_then(|id| id.parse().ok());
        Ok(Self {
            node_id: node_id.ok_or_else(|| MigrationError::NotALogDir(volume.root().into()))?,
            cluster_id: get("cluster.id").map(String::from),
            is_kraft: get("version").is_some_and(|version| version != "0"),
        })
    }
}
