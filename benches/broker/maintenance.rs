//! Compaction's speed, and what it and retention do to a steady producer's latency.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use sapwood::unstable::Connection;

use crate::daemon::Daemon;
use crate::{Result, TURNS, median, session};

const RECORD_BYTES: usize = 1024;
/// Each is written twice, in random order, so compaction keeps half.
const KEYS: u128 = 256 << 10;
const RECORDS_PER_BATCH: usize = 64;
const STEADY_PARTITIONS: i32 = 16;
const STEADY_INTERVAL: Duration = Duration::from_millis(2);
const SETTINGS: [&str; 3] = [
    "log.retention.check.interval.ms=100",
    "log.cleaner.backoff.ms=10",
    "log.segment.delete.delay.ms=0",
];

pub fn run(scratch: &Path, turn: Duration) -> Result<()> {
    let turns = (0..TURNS).map(|_| measure(scratch, turn)).collect::<Result<Vec<_>>>()?;
    let figures = ["compaction, MB/s of log", "p99 ms, quiet", "p99 ms, during both", "ratio"];
    println!("{:<26}{:>10}{:>10}{:>10}", "", "median", "least", "most");
    for (index, name) in figures.iter().enumerate() {
        let values = || turns.iter().map(|turn| turn[index]);
        let (least, most) = (values().fold(f64::MAX, f64::min), values().fold(0.0, f64::max));
        println!("{name:<26}{:>10.2}{least:>10.2}{most:>10.2}", median(values()));
    }
    Ok(())
}

fn measure(scratch: &Path, turn: Duration) -> Result<[f64; 4]> {
    let (daemon, runtime) = (Daemon::start(scratch, &SETTINGS)?, session::runtime()?);
    let mut admin = runtime.block_on(Connection::open(&daemon.address.parse()?))?;
    runtime.block_on(fill(&mut admin))?;
    let size =
        |topic| daemon.metric(&format!(r#"partition_size_bytes{{topic="{topic}",partition="0"}}"#));
    let dirty_bytes = size("compacted")?;
    let idle = || {
        std::thread::sleep(turn);
        Ok(())
    };
    // The first turn warms up.
    while_steady(&daemon, idle)?;
    let (quiet, _) = while_steady(&daemon, idle)?;
    let (busy, elapsed) = while_steady(&daemon, || {
        runtime.block_on(session::set(&mut admin, "compacted", "cleanup.policy", "compact"))?;
        runtime.block_on(session::set(&mut admin, "expiring", "retention.bytes", "0"))?;
        while daemon.metric("compactions_total")? == 0.0 {
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    })?;
    if size("expiring")? > 0.0 || size("compacted")? > 0.51 * dirty_bytes {
        return Err("retention or compaction left too much".into());
    }
    Ok([dirty_bytes / 1e6 / elapsed.as_secs_f64(), quiet, busy, busy / quiet])
}

async fn fill(connection: &mut Connection) -> Result<()> {
    session::create(connection, "steady", STEADY_PARTITIONS, &[]).await?;
    let mut keys: Vec<_> = (0..2 * KEYS).map(|it| Some((it % KEYS).to_be_bytes())).collect();
    fastrand::shuffle(&mut keys);
    for topic in ["compacted", "expiring"] {
        session::create(connection, topic, 1, &[("segment.bytes", "67108864")]).await?;
        for keys in keys.chunks(RECORDS_PER_BATCH) {
            session::produce(connection, topic, 0..1, &session::batch(keys, RECORD_BYTES)).await?;
        }
        // Closes the last segment.
        session::set(connection, topic, "segment.ms", "1").await?;
    }
    Ok(())
}

/// Runs `work` beside a producer at a fixed rate. Gives its p99 in ms, and how long the work took.
fn while_steady(daemon: &Daemon, work: impl FnOnce() -> Result<()>) -> Result<(f64, Duration)> {
    let (done, address) = (AtomicBool::new(false), &daemon.address);
    std::thread::scope(|threads| {
        let producer =
            threads.spawn(|| produce_steadily(address, &done).map_err(|it| it.to_string()));
        let (started, worked) = (Instant::now(), work());
        let elapsed = started.elapsed();
        done.store(true, Relaxed);
        let micros = producer.join().map_err(|_| "the producer panicked")??;
        worked.map(|()| (micros.value_at_quantile(0.99) as f64 / 1e3, elapsed))
    })
}

/// Latency counts from when a request was due, so a stall is charged to all that it delays.
fn produce_steadily(address: &str, done: &AtomicBool) -> Result<Histogram<u64>> {
    let (runtime, batch) = (session::runtime()?, session::batch(&[None], RECORD_BYTES));
    let mut connection = runtime.block_on(Connection::open(&address.parse()?))?;
    let (mut micros, mut due) = (Histogram::new(3)?, Instant::now());
    while !done.load(Relaxed) {
        due += STEADY_INTERVAL;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        runtime.block_on(session::produce(
            &mut connection,
            "steady",
            0..STEADY_PARTITIONS,
            &batch,
        ))?;
        micros.record(due.elapsed().as_micros() as u64)?;
    }
    Ok(micros)
}
