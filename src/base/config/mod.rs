//! Settings: one table says what exists, and everything else is parsed and checked against it.
//!
//! A [`Config`] collects text from a file, the environment and flags. Checking it gives a
//! [`BrokerConfig`]. That and what is set while running are the [`Defaults`], which with a topic's
//! overrides give a [`LogConfig`].

mod broker;
mod change;
mod client;
mod defaults;
mod environment;
mod error;
mod foreign;
mod given;
mod groups;
mod inherited;
mod jaas;
mod kind;
mod listeners;
mod log;
mod monitoring;
mod place;
pub mod properties;
mod security;
mod small_file;
mod sources;
pub mod table;
mod tls;
mod transactions;

#[cfg(test)]
mod mistake_tests;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod variable_tests;

pub use broker::{BrokerConfig, IoBackend};
pub use change::{ChangeError, Edit, Overrides, Subject, check_overrides, check_together};
pub use client::{ClientConfig, Login};
pub use defaults::{Defaults, Description, Scope, Source};
pub use error::ConfigError;
pub use given::{Given, is_secret};
pub use groups::{Assignor, GroupsConfig, Timeouts};
pub use inherited::{KafkaConfig, can_inherit};
pub use kind::Kind;
pub use listeners::Endpoint;
pub use log::LogConfig;
pub use monitoring::{ExporterNames, LoggingConfig, MetricsConfig, PlannerConfig};
pub use place::{ClusterId, PlaceConfig, TemporaryStorage};
pub use security::{
    AuthorizerConfig, Hash, METRICS_LISTENER, Mechanism, MetricsAccess, OWN_TOKEN, SaslConfig,
    SecurityConfig,
};
pub use small_file::read_small_file;
pub use sources::{Config, Origin, Values};
pub use tls::{ClientTls, Identity, Pem, ServerTls, TlsConfig};
pub use transactions::TransactionsConfig;
