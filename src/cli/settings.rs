//! The broker's settings on the command line, for `serve` and `doctor`.

use std::path::PathBuf;

use super::values;
use crate::base::config::{Config, ConfigError, Origin};

#[derive(clap::Args)]
pub struct Settings {
    /// A file of settings in Java's properties syntax; one written for Kafka works
    #[arg(value_name = "server.properties")]
    file: Option<PathBuf>,
    /// The directory in which partitions are kept [default: ./data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// The address on which clients connect [default: localhost:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address to give to clients [default: the one they reached]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// The address on which /metrics, /healthz and /readyz are served [default: 127.0.0.1:9308]
    #[arg(long, value_name = "HOST:PORT")]
    metrics_listen: Option<String>,
    /// How many threads own partitions [default: one for each CPU allowed]
    #[arg(long, value_name = "N")]
    shards: Option<String>,
    /// The format of the log: text or json [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<String>,
    /// Set any key in docs/configuration.md; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = values::key_and_value)]
    settings: Vec<(String, String)>,
}

impl Settings {
    /// Collects the settings from the file, the environment and the flags. Later sources override
    /// earlier ones.
    pub fn gather(self) -> Result<Config, ConfigError> {
        let mut config = Config::new();
        if let Some(file) = &self.file {
            config.read_file(file)?;
        }
        read_environment(&mut config)?;
        for (key, value) in &self.settings {
            config.insert(key, value, Origin::Flag("--set"));
        }
        let flags = [
            ("--data-dir", "log.dirs", self.data_dir),
            ("--listen", "listeners", self.listen),
            ("--advertise", "advertised.listeners", self.advertise),
            ("--metrics-listen", "sapwood.metrics.listen", self.metrics_listen),
            ("--shards", "sapwood.shards", self.shards),
            ("--log-format", "sapwood.logging.format", self.log_format),
        ];
        for (flag, key, value) in flags {
            value.iter().for_each(|value| config.insert(key, value, Origin::Flag(flag)));
        }
        Ok(config)
    }
}

/// Adds this process's variables to what `config` has from the file.
pub fn read_environment(config: &mut Config) -> Result<(), ConfigError> {
    config.read_environment(std::env::vars_os().map(|(name, value)| {
        (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
    }))
}
