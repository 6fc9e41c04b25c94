//! What many small partitions cost, with few descriptors.

use std::path::Path;
use std::time::{Duration, Instant};

use sapwood::unstable::Connection;

use crate::daemon::Daemon;
use crate::{Result, session};

pub const TOPIC: &str = "wide";
pub const COUNT: i32 = 10_000;
const DESCRIPTORS: u32 = 1024;
const RECORD_BYTES: usize = 100;
const PARTITIONS_PER_REQUEST: i32 = 1000;
/// A wait that is long enough for a checkpoint, and for every segment to be trimmed.
pub const SETTLE: Duration = Duration::from_secs(15);

pub fn run(scratch: &Path) -> Result<()> {
    let daemon = Daemon::with_descriptors(scratch, DESCRIPTORS)?;
    let (created, written) = session::runtime()?.block_on(async {
        let mut connection = session::connect(&daemon.address).await?;
        let started = Instant::now();
        session::create(&mut connection, TOPIC, COUNT, &[]).await?;
        let created = started.elapsed();
        write_to_each(&mut connection).await?;
        Result::Ok((created, started.elapsed()))
    })?;
    std::thread::sleep(SETTLE);
    println!("{COUNT} partitions, {DESCRIPTORS} descriptors, {RECORD_BYTES} bytes in each");
    println!(
        "created after {:.2} s, all written after {:.2} s",
        created.as_secs_f64(),
        written.as_secs_f64()
    );
    let memory = daemon.process().status_bytes("VmHWM")? as f64 / 1e6;
    let disk = daemon.disk_bytes()? as f64 / 1e6;
    println!("{memory:.0} MB resident at most, {disk:.0} MB on disk");
    Ok(())
}

pub async fn write_to_each(connection: &mut Connection) -> Result<()> {
    write_to(connection, COUNT).await
}

/// Writes a record to each of the topic's first `count` partitions.
pub async fn write_to(connection: &mut Connection, count: i32) -> Result<()> {
    let batch = session::batch(&[None], RECORD_BYTES);
    for first in (0..count).step_by(PARTITIONS_PER_REQUEST as usize) {
        let end = count.min(first + PARTITIONS_PER_REQUEST);
        session::produce(connection, TOPIC, first..end, &batch).await?;
    }
    Ok(())
}
