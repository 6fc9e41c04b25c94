//! Measures writes, with a connection for each partition. It writes as fast as the broker
//! acknowledges, and `Pacer` keeps it from writing so far ahead that batches only wait.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::pacer::Pacer;
use super::payload::Payload;
use super::{Meter, Settings};
use crate::client::{Acknowledgement, PartitionWriter, Result};

/// The most requests that an idempotent producer may have in flight.
pub const IN_FLIGHT: usize = 5;

pub async fn run(
    settings: &Settings,
    topic: &str,
    max_latency: Duration,
    meter: &Meter,
) -> Result<()> {
    let payload = &Payload::new(settings);
    let mut writers = PartitionWriter::open_all(&settings.cluster, topic, &payload.batch()).await?;
    // Under a low quota, the wait after a writer's first batch can outlast the step.
    writers.iter().for_each(|writer| meter.count_throttle(writer.throttle_time_left()));
    let pacer = &Pacer::new(IN_FLIGHT * writers.len(), max_latency);
    let count = |event| match event {
        Event::Acknowledged(Acknowledgement { latency, throttle_time }) => {
            meter.count(payload.records, Some(latency));
            meter.count_throttle(throttle_time);
        }
        Event::Interrupted => meter.count_interruption(),
    };
    let writing = writers.iter_mut().map(|writer| write(writer, pacer, payload, u64::MAX, count));
    let warming_up = async {
        sleep(settings.window).await;
        pacer.end_trials();
        Ok(())
    };
    meter.run_windows(async { tokio::try_join!(warming_up, try_join_all(writing)) }).await
}

pub enum Event {
    Acknowledged(Acknowledgement),
    /// The batches in flight were lost, as when the leader has moved or restarted.
    Interrupted,
}

/// Writes until this many batches are acknowledged, and tells `observe` what happens.
pub async fn write(
    writer: &mut PartitionWriter,
    pacer: &Pacer,
    payload: &Payload,
    mut batches: u64,
    observe: impl Fn(Event),
) -> Result<()> {
    let mut in_flight = VecDeque::new();
    // This outlives each turn of the loop, so that the partition keeps its place in line.
    let mut next_slot = pin!(pacer.slot());
    let mut was_throttled = false;
    let mut is_interrupted = false;
    while batches > 0 {
        let has_room = in_flight.len() < batches.min(IN_FLIGHT as u64) as usize;
        let outcome = tokio::select! {
            biased;
            outcome = writer.acknowledged(), if !in_flight.is_empty() => outcome,
            slot = &mut next_slot, if has_room => {
                writer.send(payload.batch());
                in_flight.push_back(slot);
                next_slot.set(pacer.slot());
                continue;
            }
        };
        match outcome {
            Ok(acknowledgement) => {
                // A batch that has waited out a throttle time says nothing about our queue.
                if let Some(slot) = in_flight.pop_front().filter(|_| !was_throttled) {
                    slot.took(acknowledgement.latency);
                }
                was_throttled = !acknowledgement.throttle_time.is_zero();
                is_interrupted = false;
                batches -= 1;
                observe(Event::Acknowledged(acknowledgement));
            }
            Err(error) => {
                // The other partitions have the slots meanwhile.
                in_flight.clear();
                next_slot.set(pacer.slot());
                if !std::mem::replace(&mut is_interrupted, true) {
                    observe(Event::Interrupted);
                }
                writer.recover(error).await?;
            }
        }
    }
    Ok(())
}
