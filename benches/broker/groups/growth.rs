//! The size of the offsets topic, and the time to start, as commits to the same keys mount up.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::process::Signal;

use super::commits::Committers;
use super::{Scale, client};
use crate::daemon::Daemon;
use crate::{Result, median, usage};

/// Each key is a group of its own, so that every partition of the offsets topic is written.
const KEYS: usize = 500;
/// Figures are taken after a hundredth, a tenth and all of the commits.
const STAGES: [u64; 3] = [100, 10, 1];
const OFFSETS_DIRS: &str = "__consumer_offsets-";
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

pub async fn run(scratch: &Path, scale: Scale) -> Result<()> {
    let mut daemon = Daemon::start(scratch, &[])?;
    client::create_topic(&daemon.address, 1).await?;
    let mut committers = Committers::connect(&daemon.address, KEYS).await?;
    let title = format!("commits, {KEYS} keys");
    println!(
        "\n{title:<20}{:>10}{:>10}{:>10}{:>14}{:>15}{:>15}",
        "commits/s", "peak MiB", "last MiB", "all data MiB", "after kill ms", "after stop ms"
    );
    for total in STAGES.map(|divisor| scale.commits / divisor) {
        let (rate, peak) = with_peak(daemon.dir(), committers.commit_up_to(total)).await?;
        let last = usage::bytes_under(daemon.dir(), OFFSETS_DIRS)?;
        let [peak, last, all] = [peak.max(last), last, daemon.disk_bytes()?]
            .map(|bytes| bytes as f64 / f64::from(1 << 20));
        // Only the first start has a journal to replay, so this figure has no median.
        let killed = restart(&mut daemon, Signal::KILL, &committers).await?;
        let mut stopped = Vec::new();
        for _ in 0..scale.turns {
            stopped.push(restart(&mut daemon, Signal::TERM, &committers).await?);
        }
        let rate = rate.per_second;
        let stopped = median(stopped.into_iter());
        println!(
            "{total:<20}{rate:>10.0}{peak:>10.1}{last:>10.1}{all:>14.1}{killed:>15.0}{stopped:>15.0}"
        );
        committers.reconnect(&daemon.address).await?;
    }
    Ok(())
}

/// Milliseconds from the start of the process until it has answered with every offset.
async fn restart(daemon: &mut Daemon, signal: Signal, committers: &Committers) -> Result<f64> {
    let started = daemon.restart(signal)?;
    committers.verify_at(&daemon.address).await?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

/// Runs `work`, and also returns the most that the offsets topic took on disk meanwhile.
async fn with_peak<T>(dir: &Path, work: impl Future<Output = Result<T>>) -> Result<(T, u64)> {
    let dir = dir.to_owned();
    let (working, ended) = mpsc::channel::<()>();
    let sampler = std::thread::spawn(move || {
        let mut peak = 0;
        while ended.recv_timeout(SAMPLE_EVERY) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(usage::bytes_under(&dir, OFFSETS_DIRS)?);
        }
        std::io::Result::Ok(peak)
    });
    let done = work.await;
    drop(working);
    let peak = sampler.join().map_err(|_| "the sampler panicked")??;
    Ok((done?, peak))
}
