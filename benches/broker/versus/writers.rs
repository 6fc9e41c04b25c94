//! Producers with `acks=all`. Their requests are encoded once, so that one CPU can outrun a broker.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::IoSlice;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use sapwood::unstable::messages::produce::*;
use sapwood::unstable::{Reader, Request, Stream, decode_response, encode_request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use super::readers::Readers;
use super::schedule::Ticker;
use super::topic::{Topic, Workload};
use crate::{Result, session};

const VERSION: i16 = ProduceRequest::API.max_version;
const READ_BYTES: usize = 8 << 10;
/// How many of each partition's last records are checked. Retention may have taken what is older.
const RECORDS_READ_BACK: i64 = 4000;

pub struct Writers {
    pub topic: Topic,
    connections: Vec<Writer>,
    /// The encoded requests. Together they write each partition equally often.
    frames: Vec<Bytes>,
}

/// One producer's connection.
struct Writer {
    stream: Stream,
    unread: BytesMut,
    next_frame: usize,
    acknowledged: u64,
}

/// The latency of each request, in microseconds.
pub type Latencies = Histogram<u64>;

impl Writers {
    pub async fn create(address: &str, workload: Workload) -> Result<Self> {
        let topic = Topic::create(address, workload).await?;
        let mut indexes = workload.written_partitions().cycle();
        let mut frames = Vec::new();
        for _ in workload.written_partitions() {
            let partition = |index| ProducePartition { index, records: Some(topic.batch.clone()) };
            let partitions = indexes.by_ref().take(workload.batches_per_request).map(partition);
            let topics = vec![ProduceTopic {
                name: workload.name.into(),
                partitions: partitions.collect(),
                ..Default::default()
            }];
            let request =
                ProduceRequest { acks: -1, timeout_ms: 30_000, topics, ..Default::default() };
            frames.push(encode_request(&request, VERSION, 0).concat().into());
            if indexes.clone().next() == Some(0) {
                break;
            }
        }
        let mut connections = Vec::new();
        for number in 0..workload.connections {
            let stream = session::connect(address).await?.into_stream();
            let next_frame = number * frames.len() / workload.connections;
            connections.push(Writer {
                stream,
                unread: BytesMut::new(),
                next_frame,
                acknowledged: 0,
            });
        }
        Ok(Self { topic, connections, frames })
    }

    pub fn records(&self) -> u64 {
        let requests: u64 = self.connections.iter().map(|writer| writer.acknowledged).sum();
        requests * self.topic.workload.records_per_request()
    }

    pub async fn saturate_for(&mut self, span: Duration) -> Result<Latencies> {
        let until = Instant::now() + span;
        self.saturate_while(|_| Instant::now() < until).await
    }

    pub async fn write_up_to(&mut self, value_bytes: u64) -> Result<()> {
        let workload = self.topic.workload;
        let requests = value_bytes / workload.value_bytes(workload.records_per_request());
        let each = requests.div_ceil(workload.connections as u64);
        self.saturate_while(|sent| sent < each).await.map(drop)
    }

    /// `goes_on` is given the number of requests that a connection has ever sent.
    async fn saturate_while(&mut self, goes_on: impl Fn(u64) -> bool) -> Result<Latencies> {
        let micros = RefCell::new(Latencies::new(3)?);
        let in_flight = self.topic.workload.in_flight;
        let keep_busy = async |writer: &mut Writer| {
            let mut sent_at = VecDeque::new();
            loop {
                let sent = writer.acknowledged + sent_at.len() as u64;
                let count = if goes_on(sent) { in_flight - sent_at.len() } else { 0 };
                sent_at.extend(std::iter::repeat_n(Instant::now(), count));
                if sent_at.is_empty() {
                    return Result::Ok(());
                }
                writer.send(&self.frames, count).await?;
                for sent in sent_at.drain(..writer.receive().await?) {
                    micros.borrow_mut().record(sent.elapsed().as_micros() as u64)?;
                }
            }
        };
        try_join_all(self.connections.iter_mut().map(keep_busy)).await?;
        Ok(micros.into_inner())
    }

    /// Sends a request at each tick, on the connection that has been free for longest. Its latency
    /// counts from the tick, so a stall is charged to all that it delays.
    pub async fn send_on_ticks(&mut self, ticker: Ticker) -> Result<Latencies> {
        let micros = RefCell::new(Latencies::new(3)?);
        let ticker = Mutex::new(ticker);
        let next_tick = async || ticker.lock().await.tick().await;
        let follow = async |writer: &mut Writer| {
            while let Some(due) = next_tick().await {
                writer.send(&self.frames, 1).await?;
                writer.receive().await?;
                micros.borrow_mut().record(due.elapsed().as_micros() as u64)?;
            }
            Result::Ok(())
        };
        try_join_all(self.connections.iter_mut().map(follow)).await?;
        Ok(micros.into_inner())
    }

    /// The logs must end where the acknowledgements say, and their last records be those sent.
    pub async fn read_back(&self, address: &str) -> Result<()> {
        let ends = self.topic.ends(address).await?;
        if ends.iter().sum::<i64>() as u64 != self.records() {
            return Err(format!(
                "{} does not hold what was acknowledged",
                self.topic.workload.name
            )
            .into());
        }
        let starts = Vec::from_iter(ends.iter().map(|end| (end - RECORDS_READ_BACK).max(0)));
        Readers::connect(address, &self.topic, 1, &starts).await?.read_to(&ends).await.map(drop)
    }
}

impl Writer {
    async fn send(&mut self, frames: &[Bytes], count: usize) -> Result<()> {
        let numbers = self.next_frame..self.next_frame + count;
        self.next_frame = numbers.end;
        let mut slices =
            Vec::from_iter(numbers.map(|number| IoSlice::new(&frames[number % frames.len()])));
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = self.stream.write_vectored(rest).await?;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(self.stream.flush().await?)
    }

    /// Waits for an acknowledgement, and counts all that have come.
    async fn receive(&mut self) -> Result<usize> {
        let mut count = 0;
        while count == 0 {
            self.unread.reserve(READ_BYTES);
            if self.stream.read_buf(&mut self.unread).await? == 0 {
                return Err("the broker closed a producer's connection".into());
            }
            while let Some(len) =
                self.unread.first_chunk().map(|prefix| u32::from_be_bytes(*prefix) as usize)
                && self.unread.len() >= 4 + len
            {
                self.unread.advance(4);
                let mut reader = Reader::new(self.unread.split_to(len).freeze(), usize::MAX);
                session::check(&decode_response::<ProduceRequest>(&mut reader, VERSION)?.1)?;
                count += 1;
            }
        }
        self.acknowledged += count as u64;
        Ok(count)
    }
}
