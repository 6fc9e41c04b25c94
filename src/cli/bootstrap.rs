//! The flags that say which cluster a client command talks to, and how it logs in.

use std::path::PathBuf;

use super::Result;
use crate::base::config::Endpoint;
use crate::client::{Admin, Cluster, Security};

#[derive(clap::Args)]
pub struct Bootstrap {
    /// The brokers to connect to, separated by commas; any Kafka-compatible broker will do
    #[arg(
        long = "bootstrap",
        alias = "bootstrap-server",
        value_name = "HOST:PORT",
        value_delimiter = ',',
        default_value = "localhost:9092"
    )]
    brokers: Vec<Endpoint>,
    #[command(flatten)]
    config: CommandConfig,
}

#[derive(clap::Args)]
pub struct CommandConfig {
    /// A Kafka client properties file with the TLS and SASL settings
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
}

impl Bootstrap {
    pub fn cluster(&self) -> Result<Cluster> {
        self.config.cluster(&self.brokers)
    }

    pub async fn admin(&self) -> Result<Admin> {
        Ok(Admin::connect(self.cluster()?).await?)
    }
}

impl CommandConfig {
    pub fn cluster(&self, bootstrap: &[Endpoint]) -> Result<Cluster> {
        let security = self.command_config.as_deref().map(Security::read).transpose()?;
        Ok(Cluster::new(bootstrap.into(), security.unwrap_or_default()))
    }
}
