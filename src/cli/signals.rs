//! Catches SIGTERM and Ctrl-C, for the commands that have something to finish before they exit.

use std::time::Duration;

use futures_util::future::select_all;
use procfs::process::Process;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::Instant;

use super::{Failure, Result};

/// Signals this close to the first count as the same request, since `timeout` and closing terminals
/// send two at once.
const SAME_REQUEST_WITHIN: Duration = Duration::from_millis(500);

pub struct StopSignals {
    signals: Vec<Signal>,
    /// When the first signal came.
    first_at: Option<Instant>,
    /// Whether [`Self::outlast`] has taken a signal that [`Self::received`] has yet to report.
    is_pending: bool,
}

impl StopSignals {
    /// Catches SIGTERM and SIGINT, which from now on no longer end the process. Every `StopSignals`
    /// hears of each signal.
    pub fn catch() -> Result<Self> {
        Self::of(&[SignalKind::terminate(), SignalKind::interrupt()])
    }

    /// Also catches SIGQUIT (Ctrl-\), and SIGHUP unless `nohup` has asked for that to be ignored.
    pub fn catch_all() -> Result<Self> {
        let mut kinds = vec![SignalKind::terminate(), SignalKind::interrupt(), SignalKind::quit()];
        kinds.extend(Some(SignalKind::hangup()).filter(|kind| !is_ignored(*kind)));
        Self::of(&kinds)
    }

    fn of(kinds: &[SignalKind]) -> Result<Self> {
        let signals = kinds.iter().map(|kind| signal(*kind).map_err(Failure::new));
        Ok(Self { signals: signals.collect::<Result<_, _>>()?, first_at: None, is_pending: false })
    }

    /// Waits for a request to stop.
    pub async fn received(&mut self) {
        if !std::mem::take(&mut self.is_pending) {
            self.next().await;
        }
    }

    /// Lets `work` finish despite a signal, which is kept for [`Self::received`]. Only a second
    /// request to stop cuts the work short, and then the result is `None`.
    pub async fn outlast<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let second_request = async {
            while self.next().await.elapsed() < SAME_REQUEST_WITHIN {
                self.is_pending = true;
            }
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = second_request => None,
        }
    }

    /// Waits for a signal, and returns the time of the first that came.
    async fn next(&mut self) -> Instant {
        select_all(self.signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        *self.first_at.get_or_insert_with(Instant::now)
    }
}

fn is_ignored(kind: SignalKind) -> bool {
    let status = Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign >> (kind.as_raw_value() - 1) & 1 == 1)
}
