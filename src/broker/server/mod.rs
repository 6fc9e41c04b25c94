//! The broker as a whole: start-up, listeners, connections and shutdown. The documentation of
//! [`crate::broker`] follows a request and a start-up through these files.

mod aside_expiry;
mod backups;
mod broker;
mod cluster_id;
mod connection;
mod error;
mod expiry;
mod host;
mod listener;
mod replies;
mod requests;
mod responses;
mod revocation;
mod run;
mod shared_stream;
mod stall_timeout;
pub(crate) mod startup;
mod temporary_storage;

pub use broker::Broker;
pub(crate) use cluster_id::{check_cluster, check_not_missing};
pub use error::Error;
pub(crate) use host::Resources;
pub(crate) use temporary_storage::TemporaryLocation;
