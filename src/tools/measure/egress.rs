//! Measures reads. It writes a backlog, and reads that with a consumer for each partition, whose
//! workers only wait out the processing time.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use super::pacer::Pacer;
use super::payload::Payload;
use super::{Meter, Settings, ingress};
use crate::client::{Consumer, PartitionWriter, Result, Start};

/// The most that is written to all partitions together. A consumer that reaches the end starts
/// again, so it never runs dry.
const MAX_BACKLOG_BYTES: f64 = 128e6;
/// On a slow link, or under a quota on writes, the backlog is what has been written by this time.
const MAX_BACKLOG_TIME: Duration = Duration::from_secs(15);
/// How many polls may wait for the workers. Real clients, too, fetch while the application works.
const FETCHES_AHEAD: usize = 2;
/// A throttled fetch may have no records, so a poll could outlast the step without telling of it.
const THROTTLE_CHECK: Duration = Duration::from_millis(50);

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
    let records_each = settings.step_time().div_duration_f64(processing_time) * f64::from(workers);
    let partitions = write_backlog(settings, topic, records_each).await?;
    let mut consumers = Vec::new();
    for index in 0..partitions {
        let connecting =
            Consumer::connect(settings.cluster.clone(), topic.into(), Start::Beginning, true);
        consumers.push((index, connecting.await?));
    }
    let consuming = consumers.into_iter().map(async |(index, consumer)| {
        let (sender, later) = mpsc::channel(FETCHES_AHEAD);
        let queue =
            Mutex::new(Queue { current: Fetched { records: 0, at: Instant::now() }, later });
        tokio::select! {
            failed = fetch(consumer, index, sender, meter) => failed,
            _ = join_all((0..workers).map(|_| work(&queue, processing_time, meter))) => Ok(()),
        }
    });
    meter.run_windows(try_join_all(consuming)).await
}

/// Writes up to this many records to each partition, and returns the number of partitions.
async fn write_backlog(settings: &Settings, topic: &str, records_each: f64) -> Result<i32> {
    let payload = &Payload::new(settings);
    let mut writers = PartitionWriter::open_all(&settings.cluster, topic, &payload.batch()).await?;
    let most = MAX_BACKLOG_BYTES / payload.batch().len() as f64 / writers.len() as f64;
    let batches = (records_each / payload.records as f64).min(most).ceil() as u64;
    // What is in flight when the time is up would compete with the reads, so it is kept short.
    let pacer = &Pacer::new(ingress::IN_FLIGHT * writers.len(), Duration::from_secs(1));
    let writing =
        writers.iter_mut().map(|writer| ingress::write(writer, pacer, payload, batches, drop));
    if let Ok(written) = timeout(MAX_BACKLOG_TIME, try_join_all(writing)).await {
        written?;
    }
    Ok(writers.len() as i32)
}

/// Keeps a partition's queue full. It ends only if it fails, or the workers are gone.
async fn fetch(
    mut consumer: Consumer,
    index: i32,
    sender: mpsc::Sender<Fetched>,
    meter: &Meter,
) -> Result<()> {
    let mut throttled = Duration::ZERO;
    while let Ok(room) = sender.reserve().await {
        let mut records = 0;
        let polled = timeout(THROTTLE_CHECK, consumer.poll(|_, _, _| records += 1)).await;
        meter.count_throttle(consumer.throttled() - throttled);
        throttled = consumer.throttled();
        if !polled.unwrap_or(Ok(true))? {
            consumer.assign_one_or_all(Some(index)).await?;
        }
        if records > 0 {
            room.send(Fetched { records, at: Instant::now() });
        }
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
