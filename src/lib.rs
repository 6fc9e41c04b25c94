//! A Kafka-compatible log broker that has every acknowledged record on disk.
//!
//! The library embeds the broker that `sapwood serve` runs, which suits tests:
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let dir = tempfile::tempdir()?;
//! let config = sapwood::Config::new()
//!     .set("log.dirs", dir.path().display())
//!     .set("listeners", "127.0.0.1:0")
//!     .set("sapwood.metrics.listen", "");
//! let broker = sapwood::Broker::start(&config)?;
//! std::net::TcpStream::connect(broker.address())?; // Or any Kafka client.
//! broker.stop()?;
//! # Ok(())
//! # }
//! ```
//!
//! [`planner`] has the formula behind `sapwood plan`.

// To find your way in, read `broker/mod.rs`, which follows a Produce and a start-up file by file.
// Each of these folders uses only those on later lines:
//
//   testing             the simulator and the fuzz targets
//   cli, tools          the commands, and what they do
//   broker              the running node: listeners, requests, HTTP and shards
//   coordinator         groups and transactions
//   catalog             topics, settings, users, ACLs and quotas
//   storage, client     partition logs; the Kafka client of the commands
//   security, planner   TLS, SASL and ACL decisions; the sizing formula
//   disk, kafka         file I/O; Kafka's bytes on the wire and on disk
//   base                ids, settings, counters, memory budgets and clocks

mod base;
mod broker;
mod catalog;
mod cli;
mod client;
mod coordinator;
mod disk;
mod kafka;
pub mod planner;
mod security;
mod storage;
#[cfg(any(test, fuzzing))]
mod testing;
mod tools;

pub use crate::base::config::Config;
pub use crate::broker::server::{Broker, Error};
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub use crate::testing::fuzz;

/// For this package's own binary and benchmarks. It may change in any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::base::config::LogConfig;
    pub use crate::base::{Offset, Position, Timestamp, Uuid};
    pub use crate::cli::main;
    pub use crate::client::{Connection, Security};
    pub use crate::kafka::format::batch::{Batch, HEADER_BYTES, Producer, split as split_batches};
    pub use crate::kafka::format::compression::Codec;
    pub use crate::kafka::format::record::Record;
    pub use crate::kafka::format::{index, validate};
    pub use crate::kafka::protocol::{
        ErrorCode, Reader, Request, RequestHeader, decode_response, encode_request,
        encode_response, messages,
    };
    pub use crate::security::Stream;
}
