//! A producer at a fixed rate, whose latency shows what other work costs.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use sapwood::unstable::Connection;

use crate::daemon::Daemon;
use crate::{Result, session};

const TOPIC: &str = "steady";
const PARTITIONS: i32 = 16;
const RECORD_BYTES: usize = 1024;
const INTERVAL: Duration = Duration::from_millis(2);

pub async fn create_topic(connection: &mut Connection) -> Result<()> {
    session::create(connection, TOPIC, PARTITIONS, &[]).await.map(drop)
}

pub fn idle(time: Duration) -> Result<()> {
    std::thread::sleep(time);
    Ok(())
}

/// Runs `work` while the steady producer writes. Returns the producer's p99 in ms, and how long the
/// work took.
pub fn beside(daemon: &Daemon, work: impl FnOnce() -> Result<()>) -> Result<(f64, Duration)> {
    let done = AtomicBool::new(false);
    let address = &daemon.address;
    std::thread::scope(|threads| {
        let producer =
            threads.spawn(|| produce_steadily(address, &done).map_err(|error| error.to_string()));
        let started = Instant::now();
        let worked = work();
        let elapsed = started.elapsed();
        done.store(true, Relaxed);
        let micros = producer.join().map_err(|_| "the producer panicked")??;
        worked.map(|()| (micros.value_at_quantile(0.99) as f64 / 1e3, elapsed))
    })
}

/// Latency counts from when a request was due, so a stall is charged to all that it delays.
fn produce_steadily(address: &str, done: &AtomicBool) -> Result<Histogram<u64>> {
    let runtime = session::runtime()?;
    let batch = session::batch(&[None], RECORD_BYTES);
    let mut connection = runtime.block_on(session::connect(address))?;
    let mut micros = Histogram::new(3)?;
    let mut due = Instant::now();
    while !done.load(Relaxed) {
        due += INTERVAL;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        runtime.block_on(session::produce(&mut connection, TOPIC, 0..PARTITIONS, &batch))?;
        micros.record(due.elapsed().as_micros() as u64)?;
    }
    Ok(micros)
}
