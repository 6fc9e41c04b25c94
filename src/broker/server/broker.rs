//! The handle on a running broker.

use std::io;
use std::net::SocketAddr;
use std::thread::JoinHandle;

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::oneshot;

use super::error::{Cause, Error};
use super::run::{self, Serving};
use crate::base::config::{BrokerConfig, Config};
use crate::disk::Blocking;

type ControlThread = JoinHandle<Result<(), Cause>>;

/// A broker that runs on threads of its own until it is stopped or dropped.
///
/// It logs through `tracing`, and raises the process's soft limit on open files to the hard one.
#[derive(Debug)]
pub struct Broker {
    serving: Serving,
    /// The sender whose drop stops the control thread, and that thread. `None` once it has stopped.
    control: Option<(oneshot::Sender<()>, ControlThread)>,
}

impl Broker {
    /// Checks `config`, recovers the data directory, and returns once clients are being served.
    /// If settings are refused, the error names them all.
    pub fn start(config: &Config) -> Result<Self, Error> {
        let (config, review) = BrokerConfig::draft(config);
        review.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

        let (ready, became_ready) = crossbeam_channel::bounded(1);
        let (stop, stopped) = oneshot::channel();
        let control = move || {
            let mut builder = Builder::new_current_thread();
            let runtime = builder.enable_all().thread_name("control-pool");
            let runtime = runtime.build_local(LocalOptions::default()).map_err(Cause::Thread)?;
            runtime.spawn_local(Blocking::keep_a_thread());
            runtime.block_on(run::run(config, review, ready, stopped))
        };
        let thread = std::thread::Builder::new().name("control".into()).spawn(control);
        let thread = thread.map_err(|error| Error::new(Cause::Thread(error)))?;
        match became_ready.recv() {
            Ok(serving) => Ok(Self { serving, control: Some((stop, thread)) }),
            Err(_) => Err(join(thread).err().unwrap_or_else(ended_early)),
        }
    }

    /// Where the first listener is bound. Listen on port 0 to be given a free one.
    pub fn address(&self) -> SocketAddr {
        self.serving.clients
    }

    /// Where `/metrics` is served, unless `sapwood.metrics.listen` is empty.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.serving.metrics
    }

    /// Has each listener with TLS read its keys and certificates again, and log the outcome. One
    /// whose new files are unusable keeps the old. Returns how many such listeners there are.
    pub fn reload_certificates(&self) -> usize {
        self.serving.reloads.iter().for_each(|reload| reload.notify_one());
        self.serving.reloads.len()
    }

    /// Answers the requests that have been read, trims the segments, and ends the threads.
    /// Acknowledged records are safe even if this fails.
    pub fn stop(mut self) -> Result<(), Error> {
        self.stop_and_join()
    }

    fn stop_and_join(&mut self) -> Result<(), Error> {
        let Some((stop, thread)) = self.control.take() else { return Ok(()) };
        drop(stop);
        join(thread)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.stop_and_join() {
            tracing::error!("{error}");
        }
    }
}

fn join(thread: ControlThread) -> Result<(), Error> {
    thread.join().map_err(|_| ended_early())?.map_err(Error::new)
}

fn ended_early() -> Error {
    Error::new(Cause::Thread(io::Error::other("it ended early")))
}
