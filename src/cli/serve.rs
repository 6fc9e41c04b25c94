//! `sapwood serve`.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use super::Failure;
use super::logging::LogLimiter;
use super::settings::Settings;
use super::signals::StopSignals;
use crate::base::config::{BrokerConfig, Config};
use crate::{Broker, Error};

/// Run the broker until SIGTERM or Ctrl-C
///
/// Flags beat SAPWOOD_* variables, which beat KAFKA_* ones, which beat the file.
#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    settings: Settings,
}

impl Serve {
    pub async fn run(self) -> Result<(), Failure> {
        // Set up first, so that a signal during recovery also ends in a clean stop.
        let stop = StopSignals::catch()?;
        let config = self.settings.gather()?;
        // If the settings are wrong, the broker says how, after its warnings.
        let checked = BrokerConfig::check(&config, &mut Vec::new());
        let logging = checked.map(|config| config.logging).unwrap_or_default();
        let log = LogLimiter::start(logging);

        let served = serve(&config, stop).await.map_err(Failure::from);
        log.end_window();
        served.map_err(|failure| if logging.json { failure.logged() } else { failure })?;
        tracing::info!("stopped");
        Ok(())
    }
}

async fn serve(config: &Config, mut stop: StopSignals) -> Result<(), Error> {
    let broker = Broker::start(config)?;
    notify_systemd("READY=1");
    stop.received().await;
    notify_systemd("STOPPING=1");
    broker.stop()
}

/// By hand, since the `sd-notify` crate takes an abstract address for a path.
fn notify_systemd(state: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = match name.as_encoded_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(&name),
    };
    let sent = address
        .and_then(|address| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address));
    if let Err(error) = sent {
        tracing::warn!("cannot reach systemd: {error}; check NOTIFY_SOCKET, or unset it");
    }
}
