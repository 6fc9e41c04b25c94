//! The flags of the commands that read the broker's HTTP listener.

use std::path::PathBuf;

use super::settings::read_environment;
use super::{Failure, Result};
use crate::base::config::{ClientConfig, Config, ConfigEntry, Origin};
use crate::client::{HttpClient, Url};
use crate::security::read_secret;
use crate::security::tls::Connector;

#[derive(clap::Args)]
pub struct HttpFlags {
    /// The address of the broker's metrics listener
    #[arg(long, value_name = "http[s]://HOST:PORT", default_value = Url::DEFAULT)]
    url: Url,
    /// A Kafka client properties file, whose ssl settings are used for https
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// A file that holds the listener's bearer token [default: on loopback, the one that `serve`
    /// would use here]
    #[arg(long, value_name = "FILE")]
    token_file: Option<String>,
}

impl HttpFlags {
    pub fn client(&self) -> Result<HttpClient> {
        let config =
            self.command_config.as_deref().map(ClientConfig::read).transpose()?.unwrap_or_default();
        let tls = self.url.has_tls.then(|| Connector::load(&config.tls()?)).transpose()?;
        let file =
            |value| ConfigEntry { key: "file".into(), value, origin: Origin::Flag("--token-file") };
        let token = self.token_file.clone().map(|path| read_secret(&file(path)));
        let token = token.transpose().map_err(Failure::new)?;
        let token = token.or_else(|| self.url.is_loopback().then(local_token)?);
        Ok(HttpClient { url: self.url.clone(), tls, token })
    }
}

/// The token of a broker that was started with this environment, as in the broker's container.
/// Without one the request is made all the same, and the broker says if it needs one.
fn local_token() -> Option<String> {
    let mut config = Config::new();
    read_environment(&mut config).ok()?;
    read_secret(&config.metrics_token_file().ok()?).ok()
}
