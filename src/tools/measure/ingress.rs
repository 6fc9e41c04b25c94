//! Measures writes. It writes as fast as the broker acknowledges, with a connection for each
//! partition.

use std::collections::VecDeque;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::payload::Payload;
use super::{Meter, Settings};
use crate::client::{Pipeline, Result};

/// The most requests that an idempotent producer may have in flight.
const IN_FLIGHT: usize = 5;

pub async fn run(settings: &Settings, topic: &str, meter: &Meter) -> Result<()> {
    let payload = &Payload::new(settings);
    let mut pipelines =
        Pipeline::open_all(settings.cluster.clone(), topic, &payload.batch()).await?;
    let count = |sent: Instant| meter.count(payload.records, Some(sent.elapsed()));
    let writers = pipelines.iter_mut().map(|pipeline| write(pipeline, payload, u64::MAX, count));
    meter.run_windows(try_join_all(writers)).await
}

/// Writes this many batches. As each is acknowledged, it calls `acknowledged` with the time when it
/// was sent.
pub async fn write(
    pipeline: &mut Pipeline,
    payload: &Payload,
    mut batches: u64,
    acknowledged: impl Fn(Instant),
) -> Result<()> {
    let mut in_flight = VecDeque::new();
    loop {
        while in_flight.len() < IN_FLIGHT && batches > 0 {
            let batch = payload.batch();
            in_flight.push_back(Instant::now());
            pipeline.send(batch).await?;
            batches -= 1;
        }
        let Some(sent) = in_flight.pop_front() else { return Ok(()) };
        pipeline.acknowledged().await?;
        acknowledged(sent);
    }
}
