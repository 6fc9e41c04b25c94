//! The broker as a whole: start-up, listeners, connections and shutdown. The documentation of
//! [`crate::broker`] follows a request and a start-up through these files.

mod aside;
mod backups;
mod broker;
mod connection;
pub(crate) mod core;
mod error;
mod expiry;
mod host;
mod identity;
mod listener;
mod permanence;
mod replies;
mod requests;
mod responses;
mod revocation;
mod run;
mod shared_stream;
mod stall_timeout;

pub use broker::Broker;
pub use error::Error;
pub(crate) use host::Resources;
pub(crate) use identity::{check_cluster, check_not_missing};
pub(crate) use permanence::Temporary;
