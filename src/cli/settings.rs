//! The broker's settings on the command line, for `serve` and `doctor`.

use std::path::{Path, PathBuf};

use clap::{Args, FromArgMatches};

use super::values;
use crate::base::config::{Config, ConfigError, Origin};

#[derive(Args)]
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
    /// Parses the words that follow `sapwood serve`.
    pub fn parse(words: &[String]) -> Result<Self, clap::Error> {
        let command = Self::augment_args(clap::Command::new("serve").no_binary_name(true));
        Self::from_arg_matches(&command.try_get_matches_from(words)?)
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// These settings, with `base`'s file and flags wherever they have none.
    pub fn over(self, base: Self) -> Self {
        Self {
            file: self.file.or(base.file),
            data_dir: self.data_dir.or(base.data_dir),
            listen: self.listen.or(base.listen),
            advertise: self.advertise.or(base.advertise),
            metrics_listen: self.metrics_listen.or(base.metrics_listen),
            shards: self.shards.or(base.shards),
            log_format: self.log_format.or(base.log_format),
            settings: [base.settings, self.settings].concat(),
        }
    }

    /// The same settings, for a process that has another working directory.
    pub fn with_absolute_file(self) -> Self {
        Self { file: self.file.map(|file| std::path::absolute(&file).unwrap_or(file)), ..self }
    }

    /// The words that give these settings to another `sapwood`.
    pub fn words(&self) -> Vec<String> {
        let file = self.file.iter().map(|file| file.to_string_lossy().into_owned());
        let settings = self.settings.iter().map(|(key, value)| format!("--set={key}={value}"));
        let flags = self.flags().map(|(flag, _, value)| format!("{flag}={value}"));
        file.chain(settings).chain(flags).collect()
    }

    /// Collects the settings from the file, the environment's `variables` and the flags. Later
    /// sources override earlier ones. It fails only if the file is of no use at all, and leaves any
    /// other mistake to be reported when the settings are checked.
    pub fn gather(
        &self,
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<Config, ConfigError> {
        let mut config = Config::new();
        if let Some(file) = &self.file {
            config.read_broker_file(file)?;
        }
        if let Err(error) = config.read_environment(variables) {
            config.refuse(error);
        }
        for (key, value) in &self.settings {
            config.insert(key, value, Origin::Flag("--set"));
        }
        for (flag, key, value) in self.flags() {
            config.insert(key, value, Origin::Flag(flag));
        }
        Ok(config)
    }

    /// Each setting's own flag that was given, with the setting's key and the value.
    fn flags(&self) -> impl Iterator<Item = (&'static str, &'static str, &str)> {
        let flags = [
            ("--data-dir", "log.dirs", &self.data_dir),
            ("--listen", "listeners", &self.listen),
            ("--advertise", "advertised.listeners", &self.advertise),
            ("--metrics-listen", "sapwood.metrics.listen", &self.metrics_listen),
            ("--shards", "sapwood.shards", &self.shards),
            ("--log-format", "sapwood.logging.format", &self.log_format),
        ];
        flags.into_iter().filter_map(|(flag, key, value)| Some((flag, key, value.as_deref()?)))
    }
}

/// This process's variables.
pub fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().map(|(name, value)| {
        (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
    })
}

/// Adds this process's variables to what `config` has from the file.
pub fn read_environment(config: &mut Config) -> Result<(), ConfigError> {
    config.read_environment(environment())
}
