//! Compaction's speed, and what it and retention do to a steady producer's latency.

use std::path::Path;
use std::time::Duration;

use sapwood::unstable::Connection;

use crate::daemon::Daemon;
use crate::{Result, TURNS, print_spread, session, steady};

const RECORD_BYTES: usize = 1024;
/// Each key is written twice, in random order, so compaction keeps half of the records.
const KEYS: u128 = 256 << 10;
const RECORDS_PER_BATCH: usize = 64;
const SETTINGS: [&str; 3] = [
    "log.retention.check.interval.ms=100",
    "log.cleaner.backoff.ms=10",
    "log.segment.delete.delay.ms=0",
];

pub fn run(scratch: &Path, turn: Duration) -> Result<()> {
    let turns = (0..TURNS).map(|_| measure(scratch, turn)).collect::<Result<Vec<_>>>()?;
    print_spread(
        ["compaction, MB/s of log", "p99 ms, quiet", "p99 ms, during both", "ratio"],
        &turns,
    );
    Ok(())
}

fn measure(scratch: &Path, turn: Duration) -> Result<[f64; 4]> {
    let daemon = Daemon::start(scratch, &SETTINGS)?;
    let runtime = session::runtime()?;
    let mut admin = runtime.block_on(session::connect(&daemon.address))?;
    runtime.block_on(fill(&mut admin))?;
    let size =
        |topic| daemon.metric(&format!(r#"partition_size_bytes{{topic="{topic}",partition="0"}}"#));
    let dirty_bytes = size("compacted")?;
    let idle = || steady::idle(turn);
    // The first turn warms up.
    steady::beside(&daemon, idle)?;
    let (quiet, _) = steady::beside(&daemon, idle)?;
    let (busy, elapsed) = steady::beside(&daemon, || {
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
    steady::create_topic(connection).await?;
    let mut keys: Vec<_> =
        (0..2 * KEYS).map(|number| Some((number % KEYS).to_be_bytes())).collect();
    fastrand::shuffle(&mut keys);
    for topic in ["compacted", "expiring"] {
        session::create(connection, topic, 1, &[("segment.bytes", "67108864")]).await?;
        for keys in keys.chunks(RECORDS_PER_BATCH) {
            session::produce(connection, topic, 0..1, &session::batch(keys, RECORD_BYTES)).await?;
        }
        // This closes the last segment, so that it can be compacted or deleted.
        session::set(connection, topic, "segment.ms", "1").await?;
    }
    Ok(())
}
