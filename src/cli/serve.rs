//! `sapwood serve`.

use std::path::PathBuf;

use super::signals::StopSignals;
use super::{Failure, values};
use crate::config::{Config, ConfigError, Origin};
use crate::{Broker, Error};

/// Run the broker until SIGTERM or Ctrl-C
///
/// Flags beat SAPWOOD_* variables, which beat the file.
#[derive(clap::Args)]
pub struct Serve {
    /// Settings in Java's properties syntax; one written for Kafka works
    #[arg(value_name = "server.properties")]
    file: Option<PathBuf>,
    /// Where partitions are kept [default: ./data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Where clients connect [default: localhost:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address to give to clients [default: the one they reached]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Where /metrics, /healthz and /readyz are served [default: 127.0.0.1:9308]
    #[arg(long, value_name = "HOST:PORT")]
    metrics_listen: Option<String>,
    /// Threads that own partitions [default: one for each CPU allowed]
    #[arg(long, value_name = "N")]
    shards: Option<String>,
    /// Any setting in docs/configuration.md; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = values::key_and_value)]
    settings: Vec<(String, String)>,
}

impl Serve {
    pub async fn run(self) -> Result<(), Failure> {
        // A closed stderr must not take the broker down with it.
        let logs = tracing_subscriber::fmt().log_internal_errors(false);
        logs.with_writer(std::io::stderr).with_target(false).init();
        // Set up first, so that a signal during recovery also ends in a clean stop.
        let mut stop = StopSignals::catch()?;

        let broker = Broker::start(&self.config().map_err(Error::new)?)?;
        stop.received().await;
        broker.stop()?;
        tracing::info!("stopped");
        Ok(())
    }

    fn config(self) -> Result<Config, ConfigError> {
        let mut config = Config::new();
        if let Some(file) = &self.file {
            config.read_file(file)?;
        }
        let variables = std::env::vars_os();
        config.read_environment(variables.map(|(name, value)| {
            (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
        }));
        for (key, value) in &self.settings {
            config.insert(key, value, Origin::Flag("--set"));
        }
        let flags = [
            ("--data-dir", "log.dirs", self.data_dir),
            ("--listen", "listeners", self.listen),
            ("--advertise", "advertised.listeners", self.advertise),
            ("--metrics-listen", "sapwood.metrics.listen", self.metrics_listen),
            ("--shards", "sapwood.shards", self.shards),
        ];
        for (flag, key, value) in flags {
            value.iter().for_each(|value| config.insert(key, value, Origin::Flag(flag)));
        }
        Ok(config)
    }
}
