//! The flags that say which cluster a client command talks to, how it logs in, and how long it
//! waits for a cluster in trouble.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Result;
use super::report::note;
use crate::base::config::Endpoint;
use crate::client::{Admin, ClientError, Cluster, RetryPolicy, Security};
use crate::planner::figures::Span;
use crate::planner::syntax;

/// How often a command says that it is waiting, however many of its requests are.
const NOTE_EVERY: Duration = Duration::from_secs(60);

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
    client: ClientFlags,
}

#[derive(clap::Args)]
pub struct ClientFlags {
    /// A Kafka client properties file with the TLS and SASL settings
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// How long to retry through a restart or another fault, or unlimited [default: 2m, or unlimited
    /// for a consume that has no end]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, value_parser = retry_policy)]
    retry_for: Option<RetryPolicy>,
}

impl Bootstrap {
    pub fn cluster(&self) -> Result<Cluster> {
        self.client.cluster(&self.brokers)
    }

    /// As [`Self::cluster`], for a command that runs until it is stopped. It retries for ever,
    /// unless it is told otherwise.
    pub fn patient_cluster(&self) -> Result<Cluster> {
        let mut cluster = self.cluster()?;
        cluster.retry.limit = self.client.retry_for.and_then(|given| given.limit);
        Ok(cluster)
    }

    pub async fn admin(&self) -> Result<Admin> {
        Ok(Admin::connect(self.cluster()?).await?)
    }
}

impl ClientFlags {
    pub fn cluster(&self, bootstrap: &[Endpoint]) -> Result<Cluster> {
        let security = self.command_config.as_deref().map(Security::read).transpose()?;
        let retry = RetryPolicy { on_wait: note_wait, ..self.retry_for.unwrap_or_default() };
        Ok(Cluster::new(bootstrap.into(), security.unwrap_or_default(), retry))
    }
}

fn retry_policy(text: &str) -> Result<RetryPolicy, String> {
    let expected = |_| "expected a duration such as 30s or 10m, or unlimited".to_owned();
    Ok(RetryPolicy { limit: syntax::time_limit(text).map_err(expected)?, ..Default::default() })
}

fn note_wait(error: &ClientError, time_left: Option<Duration>) {
    thread_local!(static NOTED_AT: Cell<Option<Instant>> = const { Cell::new(None) });
    if NOTED_AT.get().is_some_and(|time| time.elapsed() < NOTE_EVERY) {
        return;
    }
    NOTED_AT.set(Some(Instant::now()));
    let limit = time_left.map(|left| format!(" for another {}", Span(left.as_secs_f64().ceil())));
    note(format_args!("still trying{}: {error}", limit.unwrap_or_default()));
}
