//! The broker as a whole: start-up, listeners, connections and shutdown. The documentation of
//! [`crate::broker`] follows a request and a start-up through these files.

mod aside_expiry;
mod backups;
mod broker;
mod connection;
mod descriptors;
mod error;
mod expiry;
mod host;
mod identity;
mod listener;
mod partial_frame;
pub(crate) mod preflight;
mod replies;
mod requests;
mod responses;
mod revocation;
mod run;
mod shared_stream;
mod sockets;
mod stall_timeout;
pub(crate) mod startup;
mod temporary_storage;
mod unsent;

pub use broker::Broker;
pub(crate) use error::Cause;
pub use error::Error;
pub(crate) use host::Resources;
pub(crate) use sockets::{BindFailure, ListenError};
pub(crate) use temporary_storage::TemporaryLocation;
