//! SIGTERM and Ctrl-C, for the commands that have something to finish first.

use std::time::Duration;

use futures_util::future::select_all;
use procfs::process::Process;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::Instant;

use super::Failure;

/// `timeout` and closing terminals send two signals at once, which is not second_request.
const SAME_REQUEST_WITHIN: Duration = Duration::from_millis(500);

pub struct StopSignals {
    signals: Vec<Signal>,
    first_at: Option<Instant>,
    /// [`Self::outlast`] has heard one that nobody has acted on.
    is_pending: bool,
}

impl StopSignals {
    /// From here on neither ends the process. Every `StopSignals` hears of each.
    pub fn catch() -> Result<Self, Failure> {
        Self::of(&[SignalKind::terminate(), SignalKind::interrupt()])
    }

    /// Also Ctrl-\, and the closing of the terminal unless `nohup` has asked for that to be ignored.
    pub fn catch_all() -> Result<Self, Failure> {
        let mut kinds = vec![SignalKind::terminate(), SignalKind::interrupt(), SignalKind::quit()];
        kinds.extend(Some(SignalKind::hangup()).filter(|kind| !is_ignored(*kind)));
        Self::of(&kinds)
    }

    fn of(kinds: &[SignalKind]) -> Result<Self, Failure> {
        let signals = kinds.iter().map(|kind| signal(*kind).map_err(Failure::new));
        Ok(Self { signals: signals.collect::<Result<_, _>>()?, first_at: None, is_pending: false })
    }

    pub async fn received(&mut self) {
        if !std::mem::take(&mut self.is_pending) {
            self.next().await;
        }
    }

    /// Lets `work` finish, and keeps a signal for [`Self::received`]. Only a second request to stop
    /// cuts it short.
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

    /// Gives the time of the first.
    async fn next(&mut self) -> Instant {
        select_all(self.signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        *self.first_at.get_or_insert_with(Instant::now)
    }
}

fn is_ignored(kind: SignalKind) -> bool {
    let status = Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign >> (kind.as_raw_value() - 1) & 1 == 1)
}
