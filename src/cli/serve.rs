//! `sapwood serve`.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use super::logging::Log;
use super::settings::{Settings, environment};
use super::signals::{DaemonSignals, Request};
use super::{Failure, Result};
use crate::base::config::{BrokerConfig, Config};
use crate::broker::server::{Broker, Error};

/// Run the broker until SIGTERM or Ctrl-C
///
/// Flags override SAPWOOD_* variables, which override KAFKA_* variables, which override the file.
/// SIGHUP reloads the certificates.
#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    settings: Settings,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        // Signals are caught first. One that comes during recovery is acted on when that is over.
        let signals = DaemonSignals::catch()?;
        let config = self.settings.gather(environment())?;
        // Only the logging settings are needed here. The broker reports what is wrong with any.
        let logging = BrokerConfig::draft(&config).0.logging;
        let log = Log::start(logging);

        let served = serve(&config, signals).await.map_err(Failure::from);
        let served =
            served.map_err(|failure| if logging.json { failure.logged() } else { failure });
        if served.is_ok() {
            tracing::info!("stopped");
        }
        log.finish();
        served
    }
}

async fn serve(config: &Config, mut signals: DaemonSignals) -> Result<(), Error> {
    let broker = Broker::start(config)?;
    notify_systemd("READY=1");
    loop {
        match signals.next().await {
            Request::Stop => break,
            Request::Reload => {
                tracing::info!("received SIGHUP, which reloads certificates and no other setting");
                if broker.reload_certificates() == 0 {
                    tracing::info!("no listener has TLS, so there is nothing to reload");
                }
            }
            Request::Nothing(name) => tracing::warn!("ignoring {name}; SIGTERM stops the broker"),
        }
    }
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
