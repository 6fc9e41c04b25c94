//! The state that Kafka's metadata log adds up to, which Kafka calls its metadata image.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::error::MigrationError;
use crate::base::config::Overrides;
use crate::base::{Offset, Uuid};
use crate::disk::{File, Mode};
use crate::kafka::format::batch::{HEADER_BYTES, Header};
use crate::kafka::format::check::Flaw;
use crate::kafka::format::names;
use crate::kafka::format::reader::RecordReader;
use crate::kafka::format::record::Record;
use crate::kafka::format::walker::BatchWalker;
use crate::kafka::protocol::DecodeError;
use crate::kafka::protocol::messages::acls::NewAcl;
use crate::kafka::protocol::metadata_records::*;
use crate::storage::StorageError;
use crate::storage::offline::transfer::{KafkaLog, read_batches};

/// Kafka's numbers for the types of resource that have settings.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;
/// A partition change has this as its leader if the leader stays the same.
const SAME_LEADER: i32 = -2;

/// A quota's entity, as each part's type and name, and its key.
pub type QuotaKey = (BTreeMap<String, Option<String>>, String);

#[derive(Default)]
pub struct MetadataImage {
    pub brokers: BTreeMap<i32, BrokerImage>,
    pub topics: BTreeMap<Uuid, TopicImage>,
    /// The overrides of each resource, by its type and name.
    pub settings: BTreeMap<(i8, String), Overrides>,
    /// The SCRAM credentials, by user name and mechanism.
    pub users: BTreeMap<(String, i8), UserRecord>,
    pub acls: BTreeMap<Uuid, NewAcl>,
    pub quotas: BTreeMap<QuotaKey, f64>,
    pub next_producer_id: i64,
    /// The records of a metadata transaction that has yet to end.
    transaction: Option<Vec<MetadataRecord>>,
}

pub struct BrokerImage {
    is_fenced: bool,
    /// The broker has begun a controlled shutdown, and will lead nothing until it has been
    /// restarted.
    is_stopping: bool,
    /// The highest level of `metadata.version` that the broker's release knows.
    pub metadata_level: i16,
}

impl BrokerImage {
    pub fn is_running(&self) -> bool {
        !self.is_fenced && !self.is_stopping
    }
}

pub struct TopicImage {
    pub name: String,
    pub partitions: BTreeMap<i32, PartitionRecord>,
}

impl MetadataImage {
    /// Replays the newest snapshot in `log`, and the records after it.
    pub async fn load(log: &KafkaLog) -> Result<Self, MigrationError> {
        let mut image = Self::default();
        let mut replay = |record: Record<'_>| image.replay(record.value.unwrap_or_default());
        let snapshots = log.volume.list(&log.dir).await?.into_iter().filter_map(|entry| {
            let (end, _) = names::without_suffix(&entry.name, "checkpoint")?.split_once('-')?;
            Some((Offset(end.parse().ok()?), format!("{}/{}", log.dir, entry.name)))
        });
        let snapshot = snapshots.max();
        let mut next = snapshot.as_ref().map_or(Offset(0), |(end, _)| *end);
        let first = log.segments.partition_point(|segment| segment.base <= next).saturating_sub(1);
        let segments = log.segments[first..].iter().map(|segment| (&segment.path, Some(segment)));
        for (path, segment) in snapshot.iter().map(|(_, path)| (path, None)).chain(segments) {
            let file = log.volume.open(path, Mode::BUFFERED).await?;
            let mut walker = BatchWalker::new(0, Offset(0)..Offset::MAX);
            // A snapshot numbers its own records from 0.
            let from = if segment.is_some() { next } else { Offset(0) };
            let flaw = read_records(&file, &mut walker, from, &mut replay).await?;
            let what = match (segment, flaw) {
                (Some(found), _) if found.base > next => Some("the records before it are missing"),
                (Some(found), Some(_)) if log.is_torn(found, &file, &walker).await? => None,
                _ => flaw.map(Flaw::text),
            };
            if let Some(what) = what {
                let path = file.path().into();
                let damage = StorageError::Damaged { path, position: walker.position, what };
                return Err(MigrationError::DamagedSource(damage));
            }
            next = if segment.is_some() { next.max(walker.next) } else { next };
        }
        Ok(image)
    }

    /// Replays the value of one record. Inside a transaction, it takes effect only when that ends.
    pub fn replay(&mut self, value: &[u8]) -> Result<(), DecodeError> {
        match (MetadataRecord::decode(value)?, &mut self.transaction) {
            (None, _) => {}
            (Some(MetadataRecord::Begin), transaction) => *transaction = Some(Vec::new()),
            (Some(MetadataRecord::Abort), transaction) => *transaction = None,
            (Some(MetadataRecord::End), transaction) => {
                transaction.take().into_iter().flatten().for_each(|record| self.apply(record));
            }
            (Some(record), Some(transaction)) => transaction.push(record),
            (Some(record), None) => self.apply(record),
        }
        Ok(())
    }

    fn apply(&mut self, record: MetadataRecord) {
        use MetadataRecord::*;
        match record {
            Broker(BrokerRecord { id, features, is_fenced, is_stopping, .. }) => {
                let metadata = features.iter().find(|feature| feature.name == "metadata.version");
                let metadata_level = metadata.map_or(0, |feature| feature.max_level);
                self.brokers.insert(id, BrokerImage { is_fenced, is_stopping, metadata_level });
            }
            BrokerChanged(BrokerChange { id, fenced, stopping, .. }) => {
                if let Some(broker) = self.brokers.get_mut(&id) {
                    // 1 fences the broker, -1 unfences it, and 0 leaves it as it is.
                    let change = fenced.unwrap_or(0);
                    broker.is_fenced = change > 0 || (change == 0 && broker.is_fenced);
                    broker.is_stopping |= stopping == Some(1);
                }
            }
            Topic(TopicRecord { name, id }) => {
                self.topics.insert(id, TopicImage { name, partitions: BTreeMap::new() });
            }
            TopicRemoved(IdRecord { id }) => {
                self.topics.remove(&id).map(|topic| self.settings.remove(&(TOPIC, topic.name)));
            }
            Partition(new) => {
                let topic = self.topics.get_mut(&new.topic);
                topic.map(|topic| topic.partitions.insert(new.index, new));
            }
            PartitionChanged(change) => self.change_partition(change),
            Config(ConfigRecord { resource_type, resource, key, value }) => {
                let settings = self.settings.entry((resource_type, resource)).or_default();
                match value {
                    Some(value) => settings.insert(key, value),
                    None => settings.remove(&key),
                };
            }
            User(user) => drop(self.users.insert((user.name.clone(), user.mechanism), user)),
            UserRemoved(user) => drop(self.users.remove(&(user.name, user.mechanism))),
            Quota(QuotaRecord { entity, key, value, removes }) => {
                let parts = entity.into_iter().map(|part| (part.entity_type, part.name));
                let key = (parts.collect(), key);
                if removes {
                    self.quotas.remove(&key)
                } else {
                    self.quotas.insert(key, value)
                };
            }
            ProducerIds(ids) => self.next_producer_id = self.next_producer_id.max(ids.next),
            Acl(id, acl) => drop(self.acls.insert(id, acl)),
            AclRemoved(IdRecord { id }) => drop(self.acls.remove(&id)),
            Begin | End | Abort => {}
        }
    }

    fn change_partition(&mut self, change: PartitionChange) {
        let PartitionChange { index, topic, in_sync, leader, replicas, eligible } = change;
        let topic = self.topics.get_mut(&topic);
        let partition = topic.and_then(|topic| topic.partitions.get_mut(&index));
        let Some(partition) = partition else { return };
        if leader.is_some_and(|leader| leader != SAME_LEADER) {
            partition.leader_epoch = partition.leader_epoch.saturating_add(1);
        }
        // A field that is absent or null has not changed.
        in_sync.into_iter().flatten().for_each(|ids| partition.in_sync = ids);
        replicas.into_iter().flatten().for_each(|ids| partition.replicas = ids);
        eligible.into_iter().flatten().for_each(|ids| partition.eligible = Some(Some(ids)));
    }

    /// The overrides of one resource, where `kind` is a type such as [`TOPIC`].
    pub fn settings_of(&self, kind: i8, name: &str) -> &Overrides {
        static NONE: Overrides = Overrides::new();
        self.settings.get(&(kind, name.into())).unwrap_or(&NONE)
    }
}

/// Passes `each` the records of `file` from the offset `from` on, less those of control batches.
/// Returns the flaw at which `walker` stopped, if any.
pub async fn read_records(
    file: &File,
    walker: &mut BatchWalker,
    from: Offset,
    mut each: impl FnMut(Record<'_>) -> Result<(), DecodeError>,
) -> Result<Option<Flaw>, MigrationError> {
    let mut reader = RecordReader::default();
    let mut read_new = |header: &Header, bytes: &[u8]| {
        let records = Bytes::copy_from_slice(&bytes[HEADER_BYTES..]);
        reader.open(header, records).map_err(|_| DecodeError::Truncated)?;
        while let Some(record) = reader.next_record().map_err(|_| DecodeError::Truncated)? {
            if header.offset_of(&record) >= from {
                each(record)?;
            }
        }
        Ok(())
    };
    let mut outcome = Ok(());
    let read_batch = |header: &Header, bytes: &[u8]| {
        if outcome.is_ok() && !header.is_control() && header.last_offset() >= from {
            outcome = read_new(header, bytes);
        }
    };
    let flaw = read_batches(file, walker, read_batch).await?;
    outcome.map(|()| flaw).map_err(|why| MigrationError::Unreadable(file.path().into(), why))
}
