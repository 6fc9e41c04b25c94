//! Producers that keep five requests in flight on each connection, with `acks=all`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use sapwood::unstable::Connection;
use sapwood::unstable::messages::offsets::*;
use sapwood::unstable::messages::produce::*;

use crate::daemon::Daemon;
use crate::{Measured, Result, session};

const TOPIC: &str = "bench";
const RECORD_BYTES: usize = 1024;
const IN_FLIGHT: usize = 5;
/// Long enough for the files to be made and the buffers to be touched.
const WARM_UP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Workload {
    pub connections: usize,
    pub partitions: i32,
    pub batches_per_request: usize,
    pub records_per_batch: usize,
}

/// Counts the bytes of the records' values, and checks that the log holds all that it counted.
pub fn run(daemon: &Daemon, workload: Workload, turn: Duration) -> Result<Measured> {
    session::runtime()?.block_on(async {
        let address = daemon.address.parse()?;
        let mut connections =
            try_join_all((0..workload.connections).map(|_| Connection::open(&address))).await?;
        session::create(&mut connections[0], TOPIC, workload.partitions, &[]).await?;

        let mut load = async |span| {
            let (micros, started) = (RefCell::new(Histogram::<u64>::new(3)?), Instant::now());
            let each =
                connections.iter_mut().map(|it| produce(it, workload, started + span, &micros));
            try_join_all(each).await?;
            Result::Ok((micros.into_inner(), started.elapsed()))
        };
        let ((warm_up, _), (micros, elapsed)) = (load(WARM_UP).await?, load(turn).await?);
        let records = |requests| {
            requests * (workload.batches_per_request * workload.records_per_batch) as u64
        };
        if stored_records(&mut connections[0], workload).await?
            != records(warm_up.len() + micros.len())
        {
            return Err("the log does not hold what was acknowledged".into());
        }
        Ok(Measured::new(records(micros.len()) * RECORD_BYTES as u64, elapsed, &micros))
    })
}

async fn produce(
    connection: &mut Connection,
    workload: Workload,
    until: Instant,
    micros: &RefCell<Histogram<u64>>,
) -> Result<()> {
    let partition = ProducePartition {
        index: 0,
        records: Some(session::batch(&vec![None; workload.records_per_batch], RECORD_BYTES)),
    };
    let partitions = vec![partition; workload.batches_per_request];
    let topics = vec![ProduceTopic { name: TOPIC.into(), partitions }];
    let mut request = ProduceRequest { acks: -1, timeout_ms: 30_000, topics, ..Default::default() };
    let (mut next, mut sent_at) = (fastrand::i32(0..workload.partitions), VecDeque::new());
    loop {
        while sent_at.len() < IN_FLIGHT && Instant::now() < until {
            for partition in &mut request.topics[0].partitions {
                next = (next + 1) % workload.partitions;
                partition.index = next;
            }
            sent_at.push_back(Instant::now());
            connection.send(&request).await?;
        }
        let Some(sent) = sent_at.pop_front() else { return Ok(()) };
        session::check(&connection.receive::<ProduceRequest>().await?)?;
        micros.borrow_mut().record(sent.elapsed().as_micros() as u64)?;
    }
}

async fn stored_records(connection: &mut Connection, workload: Workload) -> Result<u64> {
    let latest = |index| ListOffsetsPartition { index, timestamp: LATEST, ..Default::default() };
    let partitions = (0..workload.partitions).map(latest).collect();
    let topics = vec![ListOffsetsTopic { name: TOPIC.into(), partitions }];
    let response = connection.call(&ListOffsetsRequest { topics, ..Default::default() }).await?;
    Ok(response.topics[0].partitions.iter().map(|it| it.offset.0 as u64).sum())
}
