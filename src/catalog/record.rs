//! The catalog as it is stored.

use serde::{Deserialize, Serialize};

use crate::config::Overrides;
use crate::format::Uuid;
use crate::storage::record_log::Ledger;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Identity {
        cluster_id: Uuid,
        node_id: i32,
    },
    TopicCreated {
        name: String,
        id: Uuid,
        overrides: Overrides,
        partitions: Vec<Leadership>,
    },
    /// Ids below `next` may have been given out.
    ProducerIds {
        next: i64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leadership {
    pub replicas: Vec<i32>,
    pub leader: i32,
    pub epoch: i32,
}

/// The records that still matter, in order.
#[derive(Default)]
pub struct History {
    records: Vec<Record>,
    producer_ids: Option<Record>,
}

impl Ledger for History {
    type Record = Record;

    fn apply(&mut self, record: Record) {
        match record {
            Record::ProducerIds { .. } => self.producer_ids = Some(record),
            Record::Identity { .. } | Record::TopicCreated { .. } => self.records.push(record),
        }
    }

    fn into_records(self) -> Vec<Record> {
        self.records.into_iter().chain(self.producer_ids).collect()
    }
}
