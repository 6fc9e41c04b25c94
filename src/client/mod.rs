//! The thin Kafka client behind the commands. It works with any Kafka-compatible broker.

mod admin;
mod brokers;
mod cluster;
mod connection;
mod consumer;
mod error;
mod fetch;
mod group;
mod http;
mod leaders;
mod offsets;
mod pipeline;
mod producer;
mod retry;
mod sasl;

pub use admin::{Admin, ConfigChange, PartitionLag, ResetTarget, source_name};
pub use cluster::{Cluster, Security};
pub use connection::Connection;
pub use consumer::{Consumer, Start};
pub use error::ClientError;
#[cfg(test)]
pub use fetch::batches_of;
pub use group::{Commit, Group, GroupDescription, Member, TopicPartition};
pub use http::{HttpClient, HttpError, Url};
pub use offsets::Offsets;
pub use pipeline::Pipeline;
pub use producer::{Message, Producer};
pub use retry::retry;
