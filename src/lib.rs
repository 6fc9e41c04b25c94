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

mod api;
mod audit;
mod backup;
mod catalog;
mod cli;
mod client;
mod clock;
mod config;
mod coordinator;
mod disk;
mod doctor;
mod expiry;
mod format;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod http;
mod inspect;
mod local_path;
mod measure;
mod memory;
mod metrics;
mod migration;
mod observer;
pub mod planner;
mod protocol;
mod security;
mod server;
mod shard;
#[cfg(any(test, fuzzing))]
mod simulator;
mod stopped;
mod storage;

pub use config::Config;
pub use server::{Broker, Error};

/// For this package's own binary and benchmarks. It may change in any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::cli::main;
    pub use crate::client::{Connection, Security};
    pub use crate::config::LogConfig;
    pub use crate::format::batch::{Batch, HEADER_BYTES, Producer, split as split_batches};
    pub use crate::format::compression::{Codec, Decompressor};
    pub use crate::format::record::Record;
    pub use crate::format::{Offset, Position, Timestamp, Uuid, index, validate};
    pub use crate::protocol::{
        ErrorCode, Reader, Request, RequestHeader, decode_response, encode_request,
        encode_response, messages,
    };
    pub use crate::security::Stream;
}
