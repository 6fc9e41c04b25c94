//! Settings: one table says what exists, and everything else is parsed and checked against it.
//!
//! A [`Config`] collects text from a file, the environment and flags. Checking it gives a
//! [`BrokerConfig`]; that and a topic's overrides give a [`LogConfig`].

mod broker;
mod error;
mod foreign;
mod kind;
mod listeners;
mod log;
mod properties;
mod sources;
pub mod table;

#[cfg(test)]
mod tests;

pub use broker::{BrokerConfig, IoBackend};
pub use error::ConfigError;
pub use listeners::Endpoint;
pub use log::{LogConfig, Overrides, check_overrides, describe_topic};
pub use sources::{Config, Origin, Values};
