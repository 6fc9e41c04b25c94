//! SIGTERM and Ctrl-C, for the commands that have something to finish first.

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Failure;

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    /// From here on neither ends the process. Every `StopSignals` hears of each.
    pub fn catch() -> Result<Self, Failure> {
        let catch = |kind| signal(kind).map_err(Failure::new);
        Ok(Self {
            terminate: catch(SignalKind::terminate())?,
            interrupt: catch(SignalKind::interrupt())?,
        })
    }

    pub async fn received(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
