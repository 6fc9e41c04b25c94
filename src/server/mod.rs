//! The broker as a whole: start-up, listeners, connections and shutdown.

mod backups;
mod broker;
mod connection;
pub(crate) mod core;
mod data_dir;
mod error;
mod expiry;
mod half;
mod host;
mod listener;
mod offline;
mod patience;
mod replies;
mod requests;
mod responses;
mod run;

pub use broker::Broker;
pub use error::Error;
pub(crate) use host::Resources;
pub(crate) use offline::Offline;
