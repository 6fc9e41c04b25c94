//! The thin Kafka client behind the commands. It works with any Kafka-compatible broker.
//!
//! `Connection` speaks to one broker, `Pipeline` keeps several requests in flight on one, and
//! `Brokers` knows the cluster and retries. On those stand `Producer` and `Consumer` for one
//! topic's records, `Group` and `Member` for one group, and `Admin` for the rest. A function that
//! sends a request has the spec's name for it, such as `offset_fetch`, and handles one topic, group
//! or user even where the name is plural. `HttpClient` reads sapwood's metrics listener.

pub mod admin;
mod brokers;
mod cluster;
mod connection;
mod consumer;
mod contact;
mod error;
mod fetch;
mod group;
mod http;
mod leaders;
mod offsets;
mod partition_writer;
mod pipeline;
mod producer;
mod race;
mod retry;
mod routes;
mod socket;

pub use admin::{Admin, PartitionLag, ResetTarget};
pub use cluster::{Cluster, Security};
pub use connection::Connection;
pub use consumer::{Consumer, ReadEpochs, Start, Until};
pub use error::{ClientError, Result};
#[cfg(test)]
pub use fetch::batches_of;
pub use group::{Commit, Group, GroupDescription, Member, TopicPartition};
pub use http::{HttpClient, HttpError, Url};
pub use offsets::Offsets;
pub use partition_writer::{Acknowledgement, PartitionWriter};
use pipeline::{Pending, Pipeline};
pub use producer::{Message, Producer};
pub use retry::RetryPolicy;
