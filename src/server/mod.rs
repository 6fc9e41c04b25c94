//! The broker as a whole: start-up, listeners, connections and shutdown.

mod broker;
mod connection;
pub(crate) mod core;
mod data_dir;
mod error;
mod host;
mod listener;
mod patience;
mod requests;
mod responses;
mod run;

pub use broker::Broker;
pub use error::Error;
pub(crate) use host::Resources;
