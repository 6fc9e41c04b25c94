//! `sapwood serve`.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use super::logging::LogLimiter;
use super::settings::Settings;
use super::signals::StopSignals;
use super::{Failure, Result};
use crate::base::config::{BrokerConfig, Config};
use crate::broker::server::{Broker, Error};

/// Run the broker until SIGTERM or Ctrl-C
///
/// Flags override SAPWOOD_* variables, which override KAFKA_* variables, which override the file.
#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    settings: Settings,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        // Signals are caught first, so that one during recovery also ends in a clean stop.
        let stop = StopSignals::catch()?;
        let config = self.settings.gather()?;
        // Only the logging settings are needed here. If any are wrong, the broker says so when it
        // starts, after its warnings.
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

/// Sends a state to systemd, if it started this process. The `sd-notify` crate is not used because
/// it takes an abstract address (`@name`) for a path.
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
