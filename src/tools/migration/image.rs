//! What Kafka's metadata log adds up to.

use std::collections::BTreeMap;

use super::MigrationError;
use crate::base::config::Overrides;
use crate::base::{Offset, Uuid};
use crate::disk::Mode;
use crate::kafka::format::batch::{self, Header};
use crate::kafka::format::compression::Decompressor;
use crate::kafka::format::record::Record;
use crate::kafka::format::walker::Walker;
use crate::kafka::format::{names, record};
use crate::kafka::protocol::DecodeError;
use crate::kafka::protocol::messages::acls::NewAcl;
use crate::kafka::protocol::metadata_records::*;
use crate::storage::StorageError;
use crate::storage::offline::transfer::{KafkaLog, walk};

/// The types of resource that have settings.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;
/// In place of a leader, in a change that leaves it.
const SAME_LEADER: i32 = -2;

/// A quota's entity, as each part's type and name, and its key.
pub type QuotaKey = (BTreeMap<String, Option<String>>, String);

#[derive(Default)]
pub struct Image {
    pub brokers: BTreeMap<i32, Broker>,
    pub topics: BTreeMap<Uuid, Topic>,
    pub settings: BTreeMap<(i8, String), Overrides>,
    pub users: BTreeMap<(String, i8), UserRecord>,
    pub acls: BTreeMap<Uuid, NewAcl>,
    pub quotas: BTreeMap<QuotaKey, f64>,
    pub next_producer_id: i64,
    /// The records of a transaction that has yet to end.
    undecided: Option<Vec<MetadataRecord>>,
}

pub struct Broker {
    is_fenced: bool,
    /// It has begun a controlled shutdown, and will lead nothing until it has been restarted.
    is_stopping: bool,
    /// The highest level of `metadata.version` that its release knows.
    pub metadata_level: i16,
}

impl Broker {
    pub fn is_running(&self) -> bool {
        !self.is_fenced && !self.is_stopping
    }
}

pub struct Topic {
    pub name: String,
    pub partitions: BTreeMap<i32, PartitionRecord>,
}

impl Image {
    /// From the newest snapshot, and the log after it.
    pub async fn load(log: &KafkaLog) -> Result<Self, MigrationError> {
        let (mut image, volume) = (Self::default(), &log.volume);
        let snapshots = volume.list(&log.dir).await?.into_iter().filter_map(|entry| {
            let (end, _epoch) =
                names::without_suffix(&entry.name, "checkpoint")?.split_once('-')?;
            Some((Offset(end.parse().ok()?), format!("{}/{}", log.dir, entry.name)))
        });
        let snapshot = snapshots.max();
        let mut next = snapshot.as_ref().map_or(Offset(0), |(end, _)| *end);
        let covered = log.segments.partition_point(|it| it.base <= next).saturating_sub(1);
        let segments = log.segments[covered..].iter().map(|it| (&it.path, Some(it)));
        for (path, segment) in snapshot.iter().map(|(_, path)| (path, None)).chain(segments) {
            let file = volume.open(path, Mode::BUFFERED).await?;
            let (mut walker, mut outcome) = (Walker::new(0, Offset(0)..Offset::MAX), Ok(()));
            let from = if segment.is_some() { next } else { Offset(0) };
            let replay = |header: &Header, bytes: &[u8]| {
                outcome = outcome.clone().and_then(|()| image.replay(header, bytes, from));
            };
            let flaw = walk((&file, file.opened_len()), None, (&mut walker, &()), replay).await?;
            outcome.map_err(|why| MigrationError::Unreadable(file.path().into(), why))?;
            let what = match (segment, flaw) {
                (Some(segment), _) if segment.base > next => {
                    Some("the records before it are missing")
                }
                (Some(it), Some(_)) if log.is_torn(it, (&file, &walker)).await? => None,
                _ => flaw.map(|flaw| flaw.text()),
            };
            if let Some(what) = what {
                let (path, position) = (file.path().into(), walker.position);
                return Err(MigrationError::of_source(StorageError::Damaged {
                    path,
                    position,
                    what,
                }));
            }
            next = if segment.is_some() { next.max(walker.next) } else { next };
        }
        Ok(image)
    }

    fn replay(&mut self, header: &Header, bytes: &[u8], from: Offset) -> Result<(), DecodeError> {
        if header.last_offset() < from {
            return Ok(());
        }
        each_record(header, bytes, |record| {
            if header.offset_of(&record) < from {
                return Ok(());
            }
            self.take(record.value.unwrap_or_default())
        })
    }

    /// A record's value.
    pub fn take(&mut self, value: &[u8]) -> Result<(), DecodeError> {
        match (MetadataRecord::decode(value)?, &mut self.undecided) {
            (None, _) => {}
            (Some(MetadataRecord::Begin), undecided) => *undecided = Some(Vec::new()),
            (Some(MetadataRecord::Abort), undecided) => *undecided = None,
            (Some(MetadataRecord::End), undecided) => {
                undecided.take().into_iter().flatten().for_each(|record| self.apply(record));
            }
            (Some(record), Some(undecided)) => undecided.push(record),
            (Some(record), None) => self.apply(record),
        }
        Ok(())
    }

    fn apply(&mut self, record: MetadataRecord) {
        use MetadataRecord::*;
        match record {
            Broker(BrokerRecord { id, features, is_fenced, is_stopping, .. }) => {
                let metadata = features.iter().find(|it| it.name == "metadata.version");
                let metadata_level = metadata.map_or(0, |it| it.max_level);
                self.brokers.insert(id, self::Broker { is_fenced, is_stopping, metadata_level });
            }
            BrokerChanged(BrokerChange { id, fenced, stopping, .. }) => {
                if let Some(broker) = self.brokers.get_mut(&id) {
                    broker.is_fenced =
                        fenced.filter(|it| *it != 0).map_or(broker.is_fenced, |it| it > 0);
                    broker.is_stopping |= stopping == Some(1);
                }
            }
            Topic(TopicRecord { name, id }) => {
                self.topics.insert(id, self::Topic { name, partitions: BTreeMap::new() });
            }
            TopicRemoved(IdRecord { id }) => {
                self.topics.remove(&id).map(|topic| self.settings.remove(&(TOPIC, topic.name)));
            }
            Partition(it) => {
                self.topics.get_mut(&it.topic).map(|topic| topic.partitions.insert(it.index, it));
            }
            PartitionChanged(change) => self.change(change),
            Config(ConfigRecord { resource_type, resource, key, value }) => {
                let settings = self.settings.entry((resource_type, resource)).or_default();
                match value {
                    Some(value) => settings.insert(key, value),
                    None => settings.remove(&key),
                };
            }
            User(user) => drop(self.users.insert((user.name.clone(), user.mechanism), user)),
            UserRemoved(UserRemoval { name, mechanism }) => {
                drop(self.users.remove(&(name, mechanism)))
            }
            Quota(QuotaRecord { entity, key, value, removes }) => {
                let key = (entity.into_iter().map(|it| (it.entity_type, it.name)).collect(), key);
                if removes {
                    self.quotas.remove(&key)
                } else {
                    self.quotas.insert(key, value)
                };
            }
            ProducerIds(it) => self.next_producer_id = self.next_producer_id.max(it.next),
            Acl(id, acl) => drop(self.acls.insert(id, acl)),
            AclRemoved(IdRecord { id }) => drop(self.acls.remove(&id)),
            Begin | End | Abort => {}
        }
    }

    fn change(&mut self, change: PartitionChange) {
        let PartitionChange { index, topic, in_sync, leader, replicas, eligible } = change;
        let topic = self.topics.get_mut(&topic);
        let Some(partition) = topic.and_then(|it| it.partitions.get_mut(&index)) else { return };
        if leader.is_some_and(|leader| leader != SAME_LEADER) {
            partition.leader_epoch = partition.leader_epoch.saturating_add(1);
        }
        in_sync.into_iter().flatten().for_each(|it| partition.in_sync = it);
        replicas.into_iter().flatten().for_each(|it| partition.replicas = it);
        eligible.into_iter().flatten().for_each(|it| partition.eligible = Some(Some(it)));
    }

    pub fn settings_of(&self, kind: i8, name: &str) -> &Overrides {
        static NONE: Overrides = Overrides::new();
        self.settings.get(&(kind, name.into())).unwrap_or(&NONE)
    }
}

/// Shows `take` the records of a whole batch, unless it is a control batch.
pub fn each_record(
    header: &Header,
    bytes: &[u8],
    take: impl FnMut(Record<'_>) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    if header.is_control() {
        return Ok(());
    }
    let mut decompressor = Decompressor::new(batch::MAX_BYTES);
    let plain = batch::expand(header, bytes, &mut decompressor).ok_or(DecodeError::Truncated)?;
    record::iter(plain).try_for_each(take)
}
