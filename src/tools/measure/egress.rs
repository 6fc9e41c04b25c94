//! Measures reads. It writes a backlog, and reads that with a consumer for each partition, whose
//! workers only wait out the processing time.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, sleep_until};

use super::payload::Payload;
use super::{Meter, Settings, ingress};
use crate::client::{Consumer, Pipeline, Result, Start};

/// The most that is written to all partitions together. A consumer that reaches the end starts
/// again, so it never runs dry.
const MAX_BACKLOG_BYTES: f64 = 128e6;
/// How many polls may wait for the workers. Real clients, too, fetch while the application works.
const FETCHES_AHEAD: usize = 2;

/// How many records one poll gave, and when.
struct Fetched {
    records: u64,
    at: Instant,
}

/// The records that one partition's workers take from.
struct Queue {
    current: Fetched,
    later: mpsc::Receiver<Fetched>,
}

pub async fn run(
    settings: &Settings,
    topic: &str,
    workers: u32,
    processing_time: Duration,
    meter: &Meter,
) -> Result<()> {
    let payload = &Payload::new(settings);
    let mut pipelines =
        Pipeline::open_all(settings.cluster.clone(), topic, &payload.batch()).await?;
    let needed = settings.step_time().div_duration_f64(processing_time) * f64::from(workers);
    let batch_bytes = payload.batch().len() as f64;
    let most = MAX_BACKLOG_BYTES / batch_bytes / pipelines.len() as f64;
    let batches = (needed / payload.records as f64).min(most).ceil() as u64;
    let writers = pipelines.iter_mut().map(|each| ingress::write(each, payload, batches, drop));
    try_join_all(writers).await?;

    let mut consumers = Vec::new();
    for (index, _closed) in (0..).zip(pipelines) {
        let connecting =
            Consumer::connect(settings.cluster.clone(), topic.into(), Start::Beginning, true);
        consumers.push((index, connecting.await?));
    }
    let consuming = consumers.into_iter().map(async |(index, consumer)| {
        let (sender, later) = mpsc::channel(FETCHES_AHEAD);
        let queue =
            Mutex::new(Queue { current: Fetched { records: 0, at: Instant::now() }, later });
        tokio::select! {
            failed = fetch(consumer, index, sender) => failed,
            _ = join_all((0..workers).map(|_| work(&queue, processing_time, meter))) => Ok(()),
        }
    });
    meter.run_windows(try_join_all(consuming)).await
}

/// Keeps a partition's queue full. It ends only if it fails, or the workers are gone.
async fn fetch(mut consumer: Consumer, index: i32, sender: mpsc::Sender<Fetched>) -> Result<()> {
    while let Ok(room) = sender.reserve().await {
        let mut records = 0;
        if !consumer.poll(|_, _, _| records += 1).await? {
            consumer.assign_one_or_all(Some(index)).await?;
        }
        room.send(Fetched { records, at: Instant::now() });
    }
    Ok(())
}

/// One worker. A record's time runs from when the last one was due to end, so a timer that fires
/// late does not lengthen it. Time spent waiting for the broker is not made up.
async fn work(queue: &Mutex<Queue>, processing_time: Duration, meter: &Meter) -> Option<()> {
    let mut due = Instant::now();
    loop {
        let fetched_at = queue.lock().await.take().await?;
        due = due.max(fetched_at) + processing_time;
        // Even a sleep whose deadline has passed takes until the timer's next millisecond.
        if due > Instant::now() {
            sleep_until(due).await;
        }
        meter.count(1, None);
    }
}

impl Queue {
    /// Takes one record, and returns the time when it was fetched.
    async fn take(&mut self) -> Option<Instant> {
        while self.current.records == 0 {
            self.current = self.later.recv().await?;
        }
        self.current.records -= 1;
        Some(self.current.at)
    }
}
