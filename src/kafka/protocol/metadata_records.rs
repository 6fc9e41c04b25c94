//! The records of Kafka's metadata log that an import needs. A value is a frame version, a type and
//! a version, each an unsigned varint, and then a flexible message.

use bytes::Bytes;

use super::messages::acls::NewAcl;
use super::messages::client_quotas::EntityPart;
use super::versioned::DECODED_PER_BYTE;
use super::wire::{DecodeError, Reader};
use crate::base::Uuid;

const FRAME_VERSION: u32 = 1;

messages! {
    struct BrokerRecord {
        id: i32,
        is_migrating: bool [2..],
        incarnation: Uuid,
        epoch: i64,
        listeners: Vec<BrokerListener>,
        features: Vec<BrokerFeature>,
        rack: Option<String>,
        is_fenced: bool,
        is_stopping: bool [1..],
    }

    struct BrokerListener {
        name: String,
        host: String,
        port: u16,
        protocol: i16,
    }

    /// The levels of a feature that the broker's release supports.
    struct BrokerFeature {
        name: String,
        min_level: i16,
        max_level: i16,
    }

    /// Each tag is 1 for yes, -1 for no and 0 for no change.
    struct BrokerChange {
        id: i32,
        epoch: i64,
    } + tag 0 fenced: i8;
      + tag 1 stopping: i8;

    struct TopicRecord {
        name: String,
        id: Uuid,
    }

    struct PartitionRecord {
        index: i32,
        topic: Uuid,
        replicas: Vec<i32>,
        in_sync: Vec<i32>,
        removing: Vec<i32>,
        adding: Vec<i32>,
        leader: i32,
        leader_epoch: i32,
        partition_epoch: i32,
        directories: Vec<Uuid> [1..],
    } + tag 1 eligible: Option<Vec<i32>>;

    /// A change that names a leader raises the leader epoch, even if the leader stays the same.
    struct PartitionChange {
        index: i32,
        topic: Uuid,
    } + tag 0 in_sync: Option<Vec<i32>>;
      + tag 1 leader: i32;
      + tag 2 replicas: Option<Vec<i32>>;
      + tag 6 eligible: Option<Vec<i32>>;

    /// A null value deletes the setting.
    struct ConfigRecord {
        resource_type: i8,
        resource: String,
        key: String,
        value: Option<String>,
    }

    struct IdRecord {
        id: Uuid,
    }

    struct UserRecord {
        name: String,
        mechanism: i8,
        salt: Bytes,
        stored_key: Bytes,
        server_key: Bytes,
        iterations: i32,
    }

    struct UserRemoval {
        name: String,
        mechanism: i8,
    }

    struct QuotaRecord {
        entity: Vec<EntityPart>,
        key: String,
        value: f64,
        removes: bool,
    }

    struct ProducerIdsRecord {
        node: i32,
        node_epoch: i64,
        next: i64,
    }
}

/// `Begin`, `End` and `Abort` delimit a transaction of the metadata log.
pub enum MetadataRecord {
    Broker(BrokerRecord),
    BrokerChanged(BrokerChange),
    Topic(TopicRecord),
    TopicRemoved(IdRecord),
    Partition(PartitionRecord),
    PartitionChanged(PartitionChange),
    Config(ConfigRecord),
    User(UserRecord),
    UserRemoved(UserRemoval),
    Quota(QuotaRecord),
    ProducerIds(ProducerIdsRecord),
    Acl(Uuid, NewAcl),
    AclRemoved(IdRecord),
    Begin,
    End,
    Abort,
}

impl MetadataRecord {
    /// Returns `None` for a type of record that an import does not need. A version that is too new,
    /// of a type that it does need, is an error.
    pub fn decode(value: &[u8]) -> Result<Option<Self>, DecodeError> {
        let mut reader = Reader::new(Bytes::copy_from_slice(value), value.len() * DECODED_PER_BYTE);
        let frame = reader.varint()?;
        let kind = reader.varint()?;
        let version = reader.varint()?;
        reader.set_version(version as i16, i16::MIN);
        let (record, newest) = match kind {
            0 => (Self::Broker(reader.read()?), 4),
            // A broker that is unregistered (1) serves no more than one that is fenced (7).
            1 | 7 => (Self::BrokerChanged(BrokerChange { fenced: Some(1), ..reader.read()? }), 0),
            8 => (Self::BrokerChanged(BrokerChange { fenced: Some(-1), ..reader.read()? }), 0),
            17 => (Self::BrokerChanged(reader.read()?), 3),
            2 => (Self::Topic(reader.read()?), 0),
            3 => (Self::Partition(reader.read()?), 2),
            4 => (Self::Config(reader.read()?), 0),
            5 => (Self::PartitionChanged(reader.read()?), 2),
            9 => (Self::TopicRemoved(reader.read()?), 0),
            11 => (Self::User(reader.read()?), 0),
            14 => (Self::Quota(reader.read()?), 0),
            15 => (Self::ProducerIds(reader.read()?), 0),
            18 => (Self::Acl(reader.read()?, reader.read()?), 0),
            19 => (Self::AclRemoved(reader.read()?), 0),
            22 => (Self::UserRemoved(reader.read()?), 0),
            23 => (Self::Begin, 0),
            24 => (Self::End, 0),
            25 => (Self::Abort, 0),
            _ if frame == FRAME_VERSION => return Ok(None),
            _ => return Err(DecodeError::BadVersion),
        };
        (frame == FRAME_VERSION && version <= newest)
            .then_some(Some(record))
            .ok_or(DecodeError::BadVersion)
    }
}
