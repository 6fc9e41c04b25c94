//! Catches signals, for the daemon and for the commands that have something to finish before they
//! exit.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::future::select_all;
use procfs::process::Process;
use rustix::process::Signal as Number;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::Instant;

use super::{Failure, Result};

/// Signals this close to the first count as the same request, since `timeout` and closing terminals
/// send two at once.
const SAME_REQUEST_WITHIN: Duration = Duration::from_millis(500);

/// The signals that would end the daemon without a word, although they do not ask it to stop. Java's
/// operators send SIGQUIT for a dump of the threads, and log rotators send SIGUSR1. With SIGXFSZ
/// caught, a file that meets its size limit gives an ordinary write error.
const STRAY: [(Number, &str); 10] = [
    (Number::QUIT, "SIGQUIT"),
    (Number::USR1, "SIGUSR1"),
    (Number::USR2, "SIGUSR2"),
    (Number::ALARM, "SIGALRM"),
    (Number::VTALARM, "SIGVTALRM"),
    (Number::PROF, "SIGPROF"),
    (Number::IO, "SIGIO"),
    (Number::POWER, "SIGPWR"),
    (Number::XCPU, "SIGXCPU"),
    (Number::XFSZ, "SIGXFSZ"),
];
/// The other such signals: SIGSTKFLT, and the real-time ones that the C library does not keep.
const STRAY_NUMBERS: [RangeInclusive<i32>; 2] = [16..=16, 34..=64];

/// What a signal asks of the daemon.
#[derive(Clone)]
pub enum Request {
    Stop,
    Reload,
    /// Has the name of a signal that means nothing here.
    Nothing(String),
}

/// Every signal that would otherwise end the daemon, but for SIGKILL and those of a crash.
pub struct DaemonSignals(Vec<(Signal, Request)>);

impl DaemonSignals {
    pub fn catch() -> Result<Self> {
        let named = STRAY.map(|(number, name)| (number.as_raw(), name.to_owned()));
        let numbered =
            STRAY_NUMBERS.into_iter().flatten().map(|number| (number, format!("signal {number}")));
        // Some of them may not exist here.
        let strays = named.into_iter().chain(numbered).filter_map(|(number, name)| {
            Some((signal(SignalKind::from_raw(number)).ok()?, Request::Nothing(name)))
        });
        let mut signals = Vec::from_iter(strays);
        // The first of several pending signals is taken first, so a stop comes last.
        for (kind, request) in [
            (SignalKind::hangup(), Request::Reload),
            (SignalKind::terminate(), Request::Stop),
            (SignalKind::interrupt(), Request::Stop),
        ] {
            signals.push((signal(kind).map_err(Failure::new)?, request));
        }
        Ok(Self(signals))
    }

    pub async fn next(&mut self) -> Request {
        let waiting = self.0.iter_mut().map(|(signal, _)| Box::pin(signal.recv()));
        let (_, index, _) = select_all(waiting).await;
        self.0[index].1.clone()
    }
}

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
