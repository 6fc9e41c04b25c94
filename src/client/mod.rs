//! The thin Kafka client behind the commands. It works with any Kafka-compatible broker.

mod admin;
mod brokers;
mod connection;
mod consumer;
mod error;
mod leaders;
mod partitioner;
mod producer;

pub use admin::{Admin, Change, source_name};
pub use connection::Connection;
pub use consumer::{Consumer, Start};
pub use error::ClientError;
pub use producer::{Message, Producer};
