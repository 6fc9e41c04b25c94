//! A stopped Kafka node: who it is, its metadata, and where each of its partitions lies.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::checkpoint_file::{self, CLEANED_BELOW, LOG_STARTS, Offsets, RECOVERY_POINTS};
use super::image::Image;
use super::{MigrationError, described};
use crate::base::config::properties;
use crate::base::{Offset, Uuid};
use crate::catalog::METADATA_TOPIC;
use crate::disk::{Blocking, DiskError, Lock, Volume};
use crate::kafka::format::names;
use crate::storage::layout::KAFKAS_MARK;
use crate::storage::offline::transfer::KafkaLog;

const LOCK: &str = ".lock";
const CLEAN_STOP: &str = ".kafka_cleanshutdown";
/// The first level of `metadata.version` that Kafka 3 does not know.
const KAFKA_4_METADATA_LEVEL: i16 = 22;

pub struct Node {
    pub identity: Identity,
    /// `None` if it is ZooKeeper that has it, and no [description](Self::describe) has been given.
    pub image: Option<Image>,
    pub dirs: Vec<LogDir>,
    /// By topic and index: its place in `dirs`. A directory that is on its way out has another name.
    pub partitions: BTreeMap<(String, i32), usize>,
}

#[derive(PartialEq)]
pub struct Identity {
    pub node_id: i32,
    pub cluster_id: Option<String>,
    pub is_kraft: bool,
}

pub struct LogDir {
    pub volume: Volume,
    pub is_clean: bool,
    starts: Offsets,
    recovery_points: Offsets,
    cleaned_below: Offsets,
    /// A clean stop removes the file, and then there is none to hold.
    lock: Option<Lock>,
}

impl Node {
    pub async fn open(paths: &[PathBuf], disk: Blocking) -> Result<Self, MigrationError> {
        let (mut identity, mut dirs, mut partitions) =
            (None, Vec::<LogDir>::new(), BTreeMap::new());
        for path in paths {
            let volume = Volume::new(Rc::new(disk), path);
            let (entries, own) = (volume.list("").await?, Identity::read(&volume).await?);
            if identity.as_ref().is_some_and(|first| *first != own) {
                return Err(MigrationError::SeveralNodes(paths[0].clone(), path.clone()));
            }
            identity = Some(own);
            let lock = keep_kafka_out(path)?;
            for entry in entries.iter().filter(|entry| entry.len.is_none()) {
                let Some((topic, index)) = names::partition_of(&entry.name) else { continue };
                if let Some(other) = partitions.insert((topic.to_owned(), index), dirs.len()) {
                    let other = paths[other].join(&entry.name);
                    return Err(MigrationError::Twice(other, path.join(&entry.name)));
                }
            }
            dirs.push(LogDir {
                is_clean: volume.exists(CLEAN_STOP).await?,
                starts: checkpoint_file::read(&volume, LOG_STARTS).await?,
                recovery_points: checkpoint_file::read(&volume, RECOVERY_POINTS).await?,
                cleaned_below: checkpoint_file::read(&volume, CLEANED_BELOW).await?,
                volume,
                lock,
            });
        }
        let identity = identity.ok_or(MigrationError::NoMetadata)?;
        let image = match partitions.remove(&(METADATA_TOPIC.into(), 0)) {
            // A cluster that is on its way to KRaft has a log, but may not have all in it yet.
            _ if !identity.is_kraft => None,
            None => return Err(MigrationError::NoMetadata),
            Some(place) => {
                let dir = names::partition_dir(METADATA_TOPIC, 0);
                let listed = KafkaLog::list(&dirs[place].volume, &dir).await;
                let mut log = listed.map_err(MigrationError::of_source)?;
                // A directory for the metadata alone has no mark of its own.
                if dirs.iter().any(|dir| dir.is_clean) {
                    log.flushed_below = Offset::MAX;
                }
                Some(Image::load(&log).await?)
            }
        };
        Ok(Self { identity, image, dirs, partitions })
    }

    /// Takes the topics of a ZooKeeper cluster from a file with the output of `kafka-topics --describe`.
    pub fn describe(&mut self, path: &Path) -> Result<(), MigrationError> {
        if self.identity.is_kraft {
            return Err(MigrationError::NeedlessDescription);
        }
        self.image = Some(described::read(path)?);
        Ok(())
    }

    pub fn is_before_kafka_4(&self) -> bool {
        let broker = self.image.as_ref().and_then(|it| it.brokers.get(&self.identity.node_id));
        !self.identity.is_kraft
            || broker.is_some_and(|it| it.metadata_level < KAFKA_4_METADATA_LEVEL)
    }

    /// With its topic's id, if its directory has that. `None` if it is not here.
    pub async fn log(
        &self,
        topic: &str,
        index: i32,
    ) -> Result<Option<(KafkaLog, Option<Uuid>)>, MigrationError> {
        let (key, name) = ((topic.to_owned(), index), names::partition_dir(topic, index));
        let Some(dir) = self.partitions.get(&key).map(|place| &self.dirs[*place]) else {
            return Ok(None);
        };
        let flushed_below = dir.recovery_points.get(&key).copied().unwrap_or_default();
        let log = KafkaLog {
            start: dir.starts.get(&key).copied().unwrap_or_default(),
            flushed_below: if dir.is_clean { Offset::MAX } else { flushed_below },
            clean_below: dir.cleaned_below.get(&key).copied(),
            ..KafkaLog::list(&dir.volume, &name).await.map_err(MigrationError::of_source)?
        };
        let metadata =
            dir.volume.read_if_there(&format!("{name}/{}", names::PARTITION_METADATA)).await?;
        Ok(Some((log, metadata.and_then(|it| names::topic_id_in(&it)))))
    }

    /// Refuses a Kafka that has started meanwhile.
    pub fn check_still_stopped(&self) -> Result<(), MigrationError> {
        let mut unheld = self.dirs.iter().filter(|dir| dir.lock.is_none());
        unheld.try_for_each(|dir| keep_kafka_out(dir.volume.root()).map(drop))
    }
}

fn keep_kafka_out(dir: &Path) -> Result<Option<Lock>, MigrationError> {
    match Lock::keep_from_java(&dir.join(LOCK)) {
        Ok(None) => Err(MigrationError::Running(dir.into())),
        Err(cause) if cause.kind() != ErrorKind::NotFound => {
            Err(DiskError::new("lock", &dir.join(LOCK), cause).into())
        }
        lock => Ok(lock.ok().flatten()),
    }
}

impl Identity {
    async fn read(volume: &Volume) -> Result<Self, MigrationError> {
        let bytes = volume.read_if_there(KAFKAS_MARK).await?.unwrap_or_default();
        let properties = properties::parse(&bytes).unwrap_or_default();
        let get = |key| properties.iter().rfind(|it| it.key == key).map(|it| it.value.trim());
        let node_id = get("node.id").or(get("broker.id")).and_then(|id| id.parse().ok());
        Ok(Self {
            node_id: node_id.ok_or_else(|| MigrationError::NotKafkas(volume.root().into()))?,
            cluster_id: get("cluster.id").map(String::from),
            is_kraft: get("version").is_some_and(|version| version != "0"),
        })
    }
}
