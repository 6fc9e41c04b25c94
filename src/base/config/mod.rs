//! Settings. One [`table`] says which exist, and everything else is parsed and checked against it.
//!
//! 1. A [`Config`] collects entries, as text, from a file, the environment and flags.
//! 2. Checking it gives a typed [`BrokerConfig`], which is fixed for a run.
//! 3. Those static settings and the dynamic ones in the catalog are layered as the [`Defaults`].
//! 4. A topic's [`Overrides`] on top of the defaults give its [`LogConfig`].
//!
//! Every entry keeps its [`Origin`], so that an error can name the line, variable or flag to
//! correct. A [`Review`] gathers those errors, so that one start reports them all.

mod broker;
mod change;
mod client;
mod data_dir;
mod defaults;
mod entry;
mod environment;
mod error;
pub mod file_access;
mod groups;
mod inherited;
mod jaas;
mod kind;
mod listeners;
mod log;
mod monitoring;
mod origin;
pub mod properties;
mod review;
mod sasl;
mod security;
mod small_file;
mod sources;
pub mod table;
mod tls;
mod transactions;
mod unknown_keys;
mod values;

#[cfg(test)]
mod mistake_tests;
#[cfg(test)]
mod review_tests;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod variable_tests;

pub use broker::{BrokerConfig, IoBackend};
pub use change::{
    AlterConfigError, AlterConfigOp, ConfigResourceType, check_compaction_lags, check_overrides,
};
pub use client::{ClientConfig, SaslCredentials};
pub use data_dir::{ClusterId, DataDirConfig, TemporaryStorage};
pub use defaults::{ConfigDescription, ConfigSource, Defaults, DynamicScope, Overrides};
pub use entry::{ConfigEntry, is_secret};
use error::Result;
pub use error::{ConfigError, both};
pub use groups::{Assignor, GroupsConfig, MemberTimeouts};
pub use inherited::{KafkaConfig, can_inherit};
pub use kind::ConfigType;
pub use listeners::Endpoint;
pub use log::LogConfig;
pub use monitoring::{ExporterNames, LoggingConfig, MetricsConfig, PlannerConfig};
pub use origin::Origin;
pub use review::Review;
pub use sasl::{SaslConfig, SaslMechanism, ScramHash};
pub use security::{
    AuthorizerConfig, DEFAULT_TOKEN_FILE, METRICS_LISTENER, MetricsAccess, SecurityConfig,
};
pub use small_file::read_small_file;
pub use sources::Config;
pub use tls::{ClientAuth, ClientTls, ServerTls, Source, Store, TlsConfig, TlsIdentity};
pub use transactions::TransactionsConfig;
pub use values::ConfigValues;
