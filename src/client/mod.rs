//! The thin Kafka client behind the commands. It works with any Kafka-compatible broker.

mod admin;
mod brokers;
mod cluster;
mod committed;
mod connection;
mod consumer;
mod error;
mod group;
mod http;
mod leaders;
mod login;
mod offsets;
mod partitioner;
mod pipeline;
mod producer;
mod retry;

pub use admin::{Admin, Change, Summary, source_name};
pub use cluster::{Cluster, Security};
#[cfg(test)]
pub use committed::batches_of;
pub use connection::Connection;
pub use consumer::{Consumer, Start};
pub use error::ClientError;
pub use group::{Commit, Description, Group, Member, MemberDescription, Partition};
pub use http::{HttpError, Site, Url};
pub use offsets::Offsets;
pub use pipeline::Pipeline;
pub use producer::{Message, Producer};
pub use retry::Retries;
