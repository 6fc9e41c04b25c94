//! Slow clients, and more of them than memory holds.

use std::cell::Cell;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use sapwood::unstable::messages::fetch::*;
use sapwood::unstable::messages::produce::*;
use sapwood::unstable::{Offset, Reader, Request, decode_response, encode_request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, sleep_until, timeout};

use super::case::{Case, Setup};
use crate::daemon::Daemon;
use crate::kafka::Kafka;
use crate::{Result, TIMEOUT, session};

pub const CASES: &[Case] =
    &[("slow-writers", slow_writers), ("slow-readers", slow_readers), ("overload", overload)];

const MB: usize = 1_000_000;
const MIB: usize = 1 << 20;
/// The last versions that name a topic.
const PRODUCE_VERSION: i16 = 9;
const FETCH_VERSION: i16 = 12;
/// A slow link has Java's default buffers. On loopback the kernel would otherwise hold megabytes.
const SEND_BUFFER_BYTES: u32 = 128 << 10;
const RECEIVE_BUFFER_BYTES: u32 = 64 << 10;
/// A slow link moves its bytes this many times a second.
const STEPS_PER_SECOND: u32 = 10;

/// 300 writers send three requests of 1 MB each, at 80 KB/s.
fn slow_writers(setup: &Setup<'_>) -> Result<()> {
    let rate = if setup.is_quick { 10 * MB } else { 80_000 };
    compare(setup, async |address| {
        create(address, "written", 0, 0).await?;
        let request = produce("written", MB);
        let tally = Tally::new();
        let write = async |_| tally.repeat(address, Some(rate), 3, |_| (request.clone(), 0)).await;
        join_all((0..setup.size(300)).map(write)).await;
        Ok(tally)
    })
}

/// 40 readers fetch eight records of 10 MB each, at 2 MB/s. No two read the same record at once.
fn slow_readers(setup: &Setup<'_>) -> Result<()> {
    let (rate, rounds) = if setup.is_quick { (100 * MB, 1) } else { (2 * MB, 8) };
    let readers = setup.size(40);
    compare(setup, async |address| {
        create(address, "large", readers, 10 * MB).await?;
        let tally = Tally::new();
        let read = async |reader| {
            let request = |round| (fetch("large", (reader + 3 * round) % readers), 10 * MB);
            tally.repeat(address, Some(rate), rounds, request).await
        };
        join_all((0..readers).map(read)).await;
        Ok(tally)
    })
}

/// Runs `load` on sapwood with the default budget of two shards and with half of it, and on Kafka.
fn compare(setup: &Setup<'_>, load: impl AsyncFn(&str) -> Result<Tally>) -> Result<()> {
    let runtime = session::runtime()?;
    Tally::print_header();
    for budget in if setup.is_quick { &[256][..] } else { &[512, 256] } {
        let daemon = start(setup, budget * MIB)?;
        runtime.block_on(load(&daemon.address))?.print(&format!("sapwood, {budget} MiB"));
        print_peak(&daemon, budget * MIB)?;
    }
    if !setup.is_quick {
        let kafka = Kafka::start(setup.scratch, &[])?;
        runtime.block_on(load(&kafka.address))?.print("Kafka");
    }
    Ok(())
}

/// Four kinds of client each want three quarters of the budget at once. Meanwhile 1,000 broken ones
/// stall, trickle or never read, and come back when they are closed. A good client is timed beside
/// the broken ones alone, and then beside all.
fn overload(setup: &Setup<'_>) -> Result<()> {
    const BUDGET: usize = 256 * MIB;
    let daemon = start(setup, BUDGET)?;
    let address = &daemon.address[..];
    let (writers, readers) = (setup.size(200), setup.size(40));
    let speed_up = if setup.is_quick { 50 } else { 1 };
    let request = produce("written", MB);
    let work = async || {
        let tallies = [(); 4].map(|()| Tally::new());
        let write = async |tally: &Tally, rate| {
            let writer = |_| tally.repeat(address, rate, 2, |_| (request.clone(), 0));
            join_all((0..writers).map(writer)).await
        };
        let read = async |tally: &Tally, rate| {
            let request = |reader, round| (fetch("large", (reader + 7 * round) % readers), 5 * MB);
            let reader =
                |reader| tally.repeat(address, rate, 4, move |round| request(reader, round));
            join_all((0..readers).map(reader)).await
        };
        tokio::join!(
            write(&tallies[0], Some(160_000 * speed_up)),
            write(&tallies[1], None),
            read(&tallies[2], Some(2 * MB * speed_up)),
            read(&tallies[3], None),
        );
        tallies
    };
    let broken = async |number: usize| {
        let (script, trickles) = match number % 5 {
            0 => (request.slice(..MB / 2), false),
            1 => (request.slice(..MB - 10_000), true),
            2 => (request.slice(..4), true),
            3 => ([&(30 * MB as i32).to_be_bytes(), &request[..MB / 4]].concat().into(), false),
            _ => (fetch("good", number % readers).repeat(50).into(), false),
        };
        loop {
            let _ = misbehave(address, &script, trickles).await;
        }
    };
    session::runtime()?.block_on(async {
        create(address, "written", 0, 0).await?;
        create(address, "large", readers, 5 * MB).await?;
        create(address, "good", readers, MB).await?;
        let mut good = GoodClient::connect(address).await?;
        let measure = async {
            println!("{:<36}{:>10}{:>10}", "a good client's slowest, ms", "produce", "fetch");
            good.time_during("broken", sleep(Duration::from_secs(15) / speed_up as u32)).await?;
            good.time_during("all", work()).await
        };
        let tallies = tokio::select! {
            tallies = measure => tallies?,
            _ = join_all((0..setup.size(1000)).map(broken)) => unreachable!(),
        };
        println!();
        Tally::print_header();
        let kinds = ["slow writers", "quick writers", "slow readers", "quick readers"];
        kinds.iter().zip(tallies).for_each(|(kind, tally)| tally.print(kind));
        print_peak(&daemon, BUDGET)
    })
}

/// Sends `script`, and then nothing or a byte at a time. It reads nothing, and ends when it is closed.
async fn misbehave(address: &str, script: &[u8], trickles: bool) -> Result<()> {
    let mut stream = connect(address, true).await?;
    stream.write_all(script).await?;
    while !timeout(Duration::ZERO, stream.ready(tokio::io::Interest::READABLE))
        .await
        .is_ok_and(|ready| ready.is_ok_and(|ready| ready.is_read_closed()))
    {
        sleep(Duration::from_millis(200)).await;
        if trickles {
            stream.write_all(&[0]).await?;
        }
    }
    Ok(())
}

/// It writes and reads 1 MB at full speed, on a connection that it keeps and on new ones.
struct GoodClient<'a> {
    address: &'a str,
    kept: TcpStream,
    requests: [(Bytes, usize); 2],
}

impl<'a> GoodClient<'a> {
    async fn connect(address: &'a str) -> Result<Self> {
        let requests = [(produce("written", MB), 0), (fetch("good", 0), MB)];
        let mut kept = connect(address, false).await?;
        exchange(&mut kept, None, &requests[0]).await?;
        Ok(Self { address, kept, requests })
    }

    /// Prints its slowest requests while `load` runs.
    async fn time_during<T>(&mut self, beside: &str, load: impl Future<Output = T>) -> Result<T> {
        let is_over = Cell::new(false);
        let mut slowest = [[Duration::ZERO; 2]; 2];
        let visits = async {
            while !is_over.get() {
                let mut new = connect(self.address, false).await?;
                for (stream, slowest) in [&mut self.kept, &mut new].into_iter().zip(&mut slowest) {
                    for (request, slowest) in self.requests.iter().zip(slowest) {
                        let started = Instant::now();
                        exchange(stream, None, request).await?;
                        *slowest = started.elapsed().max(*slowest);
                    }
                }
                sleep(Duration::from_millis(100)).await;
            }
            Result::Ok(())
        };
        let (visited, (outcome, ())) =
            tokio::join!(visits, async { (load.await, is_over.set(true)) });
        visited?;
        for (connection, times) in ["kept", "new"].into_iter().zip(slowest) {
            let [produce, fetch] = times.map(|time| time.as_millis());
            println!(
                "{:<36}{produce:>10}{fetch:>10}",
                format!("{connection} connection, beside {beside}")
            );
        }
        Ok(outcome)
    }
}

/// What some clients have got done.
struct Tally {
    started: Instant,
    took: Cell<Duration>,
    wanted: Cell<usize>,
    finished: Cell<usize>,
    failures: Cell<usize>,
    bytes: Cell<usize>,
}

impl Tally {
    fn new() -> Self {
        let (took, wanted, finished, failures, bytes) = Default::default();
        Self { started: Instant::now(), took, wanted, finished, failures, bytes }
    }

    /// Is one client, which makes `count` requests in turn, and tries again if it is closed. `rate`
    /// is its link's bytes per second. `request` gives a frame, and the bytes of records that it asks for.
    async fn repeat(
        &self,
        address: &str,
        rate: Option<usize>,
        count: usize,
        request: impl Fn(usize) -> (Bytes, usize),
    ) {
        self.wanted.update(|wanted| wanted + count);
        let mut done = 0;
        while done < count && self.started.elapsed() < TIMEOUT {
            let connection = async {
                let mut stream = connect(address, rate.is_some()).await?;
                while done < count {
                    let request = request(done);
                    timeout(TIMEOUT, exchange(&mut stream, rate, &request)).await??;
                    done += 1;
                    self.finished.update(|finished| finished + 1);
                    self.bytes.update(|bytes| bytes + request.0.len() + request.1);
                    self.took.set(self.started.elapsed());
                }
                Result::Ok(())
            };
            let has_failed = connection.await.is_err();
            self.failures.update(|failures| failures + usize::from(has_failed));
        }
    }

    fn print_header() {
        println!("{:<20}{:>14}{:>10}{:>10}{:>10}", "", "finished", "retries", "seconds", "MB/s");
    }

    fn print(&self, name: &str) {
        let finished = format!("{} of {}", self.finished.get(), self.wanted.get());
        let seconds = self.took.get().as_secs_f64();
        let rate = self.bytes.get() as f64 / MB as f64 / seconds;
        println!("{name:<20}{finished:>14}{:>10}{seconds:>10.1}{rate:>10.1}", self.failures.get());
    }
}

fn start(setup: &Setup<'_>, budget: usize) -> Result<Daemon> {
    Daemon::start(setup.scratch, &["sapwood.shards=2", &format!("sapwood.memory.bytes={budget}")])
}

fn print_peak(daemon: &Daemon, budget: usize) -> Result<()> {
    let peak = daemon.process().status_bytes("VmHWM")? as usize;
    let times = peak as f64 / budget as f64;
    println!("  peak resident memory: {} MiB, {times:.2} times the budget", peak / MIB);
    Ok(())
}

/// Makes a topic of one partition, with `count` records of `bytes` each.
async fn create(address: &str, topic: &str, count: usize, bytes: usize) -> Result<()> {
    let mut connection = session::connect(address).await?;
    session::create(&mut connection, topic, 1, &[("max.message.bytes", "11000000")]).await?;
    session::ends(&mut connection, topic, 1).await?;
    let batch = session::batch(&[None], bytes);
    for _ in 0..count {
        session::produce(&mut connection, topic, 0..1, &batch).await?;
    }
    Ok(())
}

fn produce(topic: &str, bytes: usize) -> Bytes {
    let partitions =
        vec![ProducePartition { index: 0, records: Some(session::batch(&[None], bytes)) }];
    let topics = vec![ProduceTopic { name: topic.into(), partitions, ..Default::default() }];
    let request = ProduceRequest { acks: -1, timeout_ms: 30_000, topics, ..Default::default() };
    encode_request(&request, PRODUCE_VERSION, 0).concat().into()
}

/// A Fetch of the one batch at `offset`.
fn fetch(topic: &str, offset: usize) -> Bytes {
    let offset = Offset(offset as i64);
    let partitions = vec![FetchPartition { offset, max_bytes: MIB as i32, ..Default::default() }];
    let topics = vec![FetchTopic { name: topic.into(), partitions, ..Default::default() }];
    let request = FetchRequest { min_bytes: 1, max_wait_ms: 500, topics, ..Default::default() };
    encode_request(&request, FETCH_VERSION, 0).concat().into()
}

async fn connect(address: &str, is_slow: bool) -> Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    if is_slow {
        socket.set_send_buffer_size(SEND_BUFFER_BYTES)?;
        socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
    }
    socket.set_nodelay(true)?;
    Ok(socket.connect(address.parse()?).await?)
}

/// Sends a Produce and checks its response, or sends a Fetch until it brings its `record_bytes`.
async fn exchange(
    stream: &mut TcpStream,
    rate: Option<usize>,
    (request, record_bytes): &(Bytes, usize),
) -> Result<()> {
    let step_bytes = rate.map_or(usize::MAX, |rate| rate / STEPS_PER_SECOND as usize);
    // A link that has been held up does not make up for it.
    let step_end = || tokio::time::Instant::now() + Duration::from_secs(1) / STEPS_PER_SECOND;
    loop {
        for step in request.chunks(step_bytes) {
            let end = step_end();
            stream.write_all(step).await?;
            if step.len() == step_bytes {
                sleep_until(end).await;
            }
        }
        let mut response = vec![0; stream.read_u32().await? as usize];
        for step in response.chunks_mut(step_bytes) {
            let end = step_end();
            if stream.read_exact(step).await? == step_bytes {
                sleep_until(end).await;
            }
        }
        if response.len() > *record_bytes {
            return if *record_bytes == 0 { check_acknowledgement(response) } else { Ok(()) };
        }
    }
}

fn check_acknowledgement(response: Vec<u8>) -> Result<()> {
    let mut reader = Reader::new(response.into(), usize::MAX);
    let (_, response) = decode_response::<ProduceRequest>(&mut reader, PRODUCE_VERSION)?;
    let error = response.topics[0].partitions[0].error;
    if error.is_error() {
        Err(format!("{} failed with {error}", ProduceRequest::API.name).into())
    } else {
        Ok(())
    }
}
