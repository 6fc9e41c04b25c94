//! Reading a backlog, and looking records up by time.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::ops::{Range, RangeInclusive};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rustix::process::Signal;
use sapwood::unstable::messages::*;
use sapwood::unstable::{
    Batch, Codec, Connection, Offset, Producer, Record, Timestamp, Uuid, encode_request,
    split_batches,
};

use super::case::{Case, Setup};
use crate::daemon::Daemon;
use crate::java::Jdk;
use crate::kafka::Kafka;
use crate::process::Process;
use crate::{Result, TIMEOUT, session};

pub const CASES: &[Case] = &[
    ("replay", replay),
    ("many-readers", many_readers),
    ("time-look-ups", time_look_ups),
    ("wide-fetches", wide_fetches),
];

const TOPIC: &str = "backlog";
const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The last version of Fetch that names its topics.
const FETCH_VERSION: i16 = 12;

/// A topic's records, each of which is a batch of its own.
#[derive(Clone)]
struct Backlog {
    partitions: usize,
    records_each: usize,
    record_bytes: RangeInclusive<usize>,
}

impl Backlog {
    fn new(partitions: usize, records_each: usize, record_bytes: usize) -> Self {
        Self { partitions, records_each, record_bytes: record_bytes..=record_bytes }
    }

    /// Starts a daemon that has the records only on disk. Also returns the topic's id and bytes.
    fn serve(&self, setup: &Setup<'_>, settings: &[&str]) -> Result<(Daemon, Uuid, usize)> {
        let mut daemon = Daemon::start(setup.scratch, settings)?;
        let (id, bytes) = session::runtime()?.block_on(self.write(&daemon.address))?;
        daemon.restart(Signal::TERM)?;
        Ok((daemon, id, bytes))
    }

    async fn write(&self, address: &str) -> Result<(Uuid, usize)> {
        let connection = &mut session::connect(address).await?;
        let partitions = self.partitions as i32;
        let id = session::create(connection, TOPIC, partitions, &[]).await?;
        let at_once = (8 * MIB / self.record_bytes.end()).clamp(1, 1000);
        let mut sizes = fastrand::Rng::with_seed(0);
        let mut bytes = 0;
        for _ in 0..self.records_each {
            let batch = session::batch(&[None], sizes.usize(self.record_bytes.clone()));
            for first in (0..partitions).step_by(at_once) {
                let some = first..partitions.min(first + at_once as i32);
                session::produce(connection, TOPIC, some, &batch).await?;
            }
            bytes += self.partitions * batch.len();
        }
        Ok((id, bytes))
    }

    fn name(&self) -> String {
        let [least, most] = [self.record_bytes.start(), self.record_bytes.end()].map(|n| n / 1000);
        let sizes = if least == most { most.to_string() } else { format!("{least}-{most}") };
        format!("{} of {sizes} KB", self.partitions)
    }
}

/// The bytes that a process has had devices read.
fn bytes_read(process: Process) -> Result<usize> {
    let counts = std::fs::read_to_string(format!("/proc/{}/io", process.0))?;
    let count = counts.lines().find_map(|line| line.strip_prefix("read_bytes: "));
    Ok(count.ok_or("this kernel does not count reads")?.parse()?)
}

/// Real consumers read backlogs of many shapes, each from its start to its end.
fn replay(setup: &Setup<'_>) -> Result<()> {
    let varied = Backlog { record_bytes: 1000..=1_000_000, ..Backlog::new(100, 10, 0) };
    // Shards, the backlog, `max.partition.fetch.bytes` and `fetch.max.bytes`.
    let shapes = [
        (2, Backlog::new(400, 3, 900_000), MIB, 50 * MIB),
        (64, Backlog::new(128, 5, 900_000), MIB, 50 * MIB),
        (8, Backlog::new(200, 4, 600_000), MIB, 4 * MIB),
        (2, varied, MIB, 50 * MIB),
        (2, Backlog::new(3000, 8, 16_000), 40 * KIB, 50 * MIB),
        (2, Backlog::new(1, 5000, 100_000), MIB, 50 * MIB),
    ];
    println!(
        "{:>6}{:>22}{:>16}{:>8}{:>16}{:>12}{:>10}",
        "shards", "partitions", "limits, KiB", "client", "read per sent", "CPU, s/GB", "peak, MiB"
    );
    let count = if setup.is_quick { 1 } else { shapes.len() };
    for (shards, backlog, partition_bytes, fetch_bytes) in shapes.into_iter().take(count) {
        let backlog = Backlog { partitions: setup.size(backlog.partitions), ..backlog };
        let (mut daemon, _, bytes) =
            backlog.serve(setup, &[&format!("sapwood.shards={shards}")])?;
        let settings = [
            format!("max.partition.fetch.bytes={partition_bytes}"),
            format!("fetch.max.bytes={fetch_bytes}"),
        ];
        let records = (backlog.partitions * backlog.records_each).to_string();
        for client in ["kcat", "Java"].into_iter().take(if setup.is_quick { 1 } else { 2 }) {
            let mut command = match client {
                "kcat" => kcat(&daemon.address, &records, &settings),
                _ => java_consumer(&daemon, &records, &settings)?,
            };
            let process = daemon.process();
            let read_before = bytes_read(process)?;
            let cpu_before = process.cpu_time()?;
            if !command.stdout(Stdio::null()).status()?.success() {
                return Err(format!("{client} has failed").into());
            }
            println!(
                "{shards:>6}{:>22}{:>16}{client:>8}{:>16.2}{:>12.2}{:>10}",
                backlog.name(),
                format!("{}, {}", partition_bytes / KIB, fetch_bytes / KIB),
                (bytes_read(process)? - read_before) as f64 / bytes as f64,
                (process.cpu_time()? - cpu_before).as_secs_f64() * 1e9 / bytes as f64,
                process.status_bytes("VmHWM")? as usize / MIB,
            );
            daemon.restart(Signal::TERM)?;
        }
    }
    Ok(())
}

fn kcat(address: &str, records: &str, settings: &[String]) -> Command {
    let mut command = Command::new("kcat");
    command.args(["-C", "-q", "-b", address, "-t", TOPIC, "-o", "beginning", "-c", records]);
    command.args(["-f", "%o"]).args(settings.iter().flat_map(|setting| ["-X", setting]));
    command
}

fn java_consumer(daemon: &Daemon, records: &str, settings: &[String]) -> Result<Command> {
    let mut command = Jdk::newest().command(&[], "org.apache.kafka.tools.ConsumerPerformance")?;
    command.args(["--bootstrap-server", &daemon.address, "--topic", TOPIC, "--timeout", "60000"]);
    // The tool sets the partition's limit from an option of its own.
    let (_, partition_bytes) = settings[0].split_once('=').ok_or("a setting has no value")?;
    command.args(["--num-records", records, "--fetch-size", partition_bytes]);
    command.args(["--command-property", &settings[1]]);
    Ok(command)
}

/// A Fetch of these partitions from one offset, with Java's default limits.
fn fetch(id: Uuid, partitions: Range<usize>, offset: usize) -> FetchRequest {
    let partition = |index| FetchPartition {
        index: index as i32,
        offset: Offset(offset as i64),
        max_bytes: MIB as i32,
        ..Default::default()
    };
    let partitions = partitions.map(partition).collect();
    let topics = vec![FetchTopic { name: TOPIC.into(), id, partitions }];
    let max_bytes = 50 * MIB as i32;
    FetchRequest { min_bytes: 1, max_wait_ms: 500, max_bytes, topics, ..Default::default() }
}

/// Many readers ask at once for far more than the budget, and are a little slow to take it.
fn many_readers(setup: &Setup<'_>) -> Result<()> {
    const BUDGET_MIB: usize = 512;
    let large = setup.size(50_000_000);
    // Shards, the backlog, readers, and the fetches that each makes.
    let cases = [
        ("one record", 2, Backlog::new(1, 1, large), 64, 1),
        ("16 records", 2, Backlog::new(1, 16, large), 64, 1),
        ("16 shards", 16, Backlog::new(32, 25, setup.size(1_000_000)), 200, 2),
    ];
    println!(
        "{:<14}{:>20}{:>9}{:>10}{:>11}{:>13}{:>9}",
        "", "partitions", "readers", "finished", "peak, MiB", "of budget", "seconds"
    );
    let count = if setup.is_quick { 1 } else { cases.len() };
    for (name, shards, backlog, readers, fetches) in cases.into_iter().take(count) {
        let settings = [
            &format!("sapwood.shards={shards}"),
            &format!("sapwood.memory.bytes={}", BUDGET_MIB * MIB),
            "message.max.bytes=60000000",
        ];
        let (daemon, id, _) = backlog.serve(setup, &settings)?;
        let address = &daemon.address;
        let read = |reader: usize| -> io::Result<bool> {
            let mut stream = TcpStream::connect(address)?;
            stream.set_read_timeout(Some(TIMEOUT))?;
            (0..fetches).try_fold(true, |has_all, number| {
                let offset = (reader + number) % backlog.records_each;
                let bytes = fetch_slowly(&mut stream, &fetch(id, 0..backlog.partitions, offset))?;
                Ok(has_all && bytes > *backlog.record_bytes.start())
            })
        };
        let started = Instant::now();
        let finished = std::thread::scope(|scope| {
            let threads =
                Vec::from_iter((0..readers).map(|reader| scope.spawn(move || read(reader))));
            threads.into_iter().flat_map(|thread| thread.join()).flatten().filter(|ok| *ok).count()
        });
        let peak = daemon.process().status_bytes("VmHWM")? as usize / MIB;
        println!(
            "{name:<14}{:>20}{readers:>9}{finished:>10}{peak:>11}{:>13.2}{:>9.1}",
            backlog.name(),
            peak as f64 / BUDGET_MIB as f64,
            started.elapsed().as_secs_f64(),
        );
    }
    Ok(())
}

/// Leaves the response in the broker for a moment, and then discards it. Returns its size.
fn fetch_slowly(stream: &mut TcpStream, request: &FetchRequest) -> io::Result<usize> {
    stream.write_all(&encode_request(request, FETCH_VERSION, 0).concat())?;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    std::thread::sleep(Duration::from_millis(300));
    let mut left = u32::from_be_bytes(length) as usize;
    let mut buffer = vec![0; 256 * KIB];
    while left > 0 {
        let part = left.min(buffer.len());
        stream.read_exact(&mut buffer[..part])?;
        left -= part;
    }
    Ok(u32::from_be_bytes(length) as usize)
}

/// How the timestamps of a segment's batches run, in milliseconds. The last batch is always the
/// latest that can be read, and is the answer to every look-up.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Times {
    Equal,
    Shuffled,
    /// They rise, after a first that was dated far ahead and has been deleted.
    Bounded,
}

impl Times {
    const LAST: i64 = 100_000;

    async fn write(self, address: &str, batches: usize, start: Timestamp) -> Result<()> {
        let connection = &mut session::connect(address).await?;
        session::create(connection, TOPIC, 1, &[]).await?;
        session::ends(connection, TOPIC, 1).await?;
        let value = vec![0; 100_000];
        for number in 0..batches {
            let millis = match self {
                _ if number + 1 == batches => Self::LAST,
                Self::Equal => 0,
                Self::Shuffled if number == 0 => 1000,
                Self::Shuffled => fastrand::i64(0..1000),
                Self::Bounded if number == 0 => 2 * Self::LAST,
                Self::Bounded => number as i64,
            };
            let records = [Record::new(0, None, Some(&value))];
            let time = Timestamp(start.0 + millis);
            let batch = Batch::build(&records, time, Codec::None, Producer::NONE).to_bytes();
            session::produce(connection, TOPIC, 0..1, &batch).await?;
        }
        if self == Self::Bounded {
            let partitions = vec![PartitionToTrim { index: 0, offset: Offset(1) }];
            let topics = vec![TopicToTrim { name: TOPIC.into(), partitions }];
            connection.call(&DeleteRecordsRequest { topics, timeout_ms: 25_000 }).await?;
        }
        Ok(())
    }
}

/// Looks the last record of 500 MB up, by a time just before it and as the largest.
fn time_look_ups(setup: &Setup<'_>) -> Result<()> {
    const REPEATS: usize = 100;
    let batches = setup.size(5000);
    let start = session::now();
    let runtime = session::runtime()?;
    println!("{:<20}{:>18}{:>18}{:>16}", "", "first reads, KB", "later reads, KB", "later CPU, ms");
    let report = |name: &str, address: &str, process: Process| {
        runtime.block_on(async {
            let connection = &mut session::connect(address).await?;
            let mut costs = Vec::new();
            for count in [1, setup.size(REPEATS)] {
                let read_before = bytes_read(process)?;
                let cpu_before = process.cpu_time()?;
                let targets = [Timestamp(start.0 + Times::LAST - 1), MAX_TIMESTAMP];
                for target in targets.into_iter().cycle().take(count) {
                    if look_up(connection, target).await? != Offset(batches as i64 - 1) {
                        return Err("a look-up has found the wrong record".into());
                    }
                }
                let cpu = (process.cpu_time()? - cpu_before).as_secs_f64() * 1e3;
                costs.push((
                    (bytes_read(process)? - read_before) / count / 1000,
                    cpu / count as f64,
                ));
            }
            println!("{name:<20}{:>18}{:>18}{:>16.2}", costs[0].0, costs[1].0, costs[1].1);
            Result::Ok(())
        })
    };
    for times in [Times::Equal, Times::Shuffled, Times::Bounded] {
        let mut daemon = Daemon::start(setup.scratch, &[])?;
        runtime.block_on(times.write(&daemon.address, batches, start))?;
        daemon.restart(Signal::TERM)?;
        report(&format!("{times:?}").to_lowercase(), &daemon.address, daemon.process())?;
    }
    if !setup.is_quick {
        // Kafka reads from the page cache, so only its CPU time compares.
        let kafka = Kafka::start(setup.scratch, &[])?;
        runtime.block_on(Times::Equal.write(&kafka.address, batches, start))?;
        report("equal, on Kafka", &kafka.address, kafka.process())?;
    }
    Ok(())
}

async fn look_up(connection: &mut Connection, timestamp: Timestamp) -> Result<Offset> {
    let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
    let topics = vec![ListOffsetsTopic { name: TOPIC.into(), partitions }];
    let response = connection.call(&ListOffsetsRequest { topics, ..Default::default() }).await?;
    Ok(response.topics[0].partitions[0].offset)
}

/// The cost of one fetch, when it is one of many or has many partitions.
fn wide_fetches(setup: &Setup<'_>) -> Result<()> {
    let runtime = session::runtime()?;
    println!("{:<58}{:>12}", "", "CPU, µs");
    for partitions in [2000, 20_000].map(|count| setup.size(count)) {
        let (daemon, id, _) = Backlog::new(partitions, 1, 1000).serve(setup, &[])?;
        let cpu = runtime.block_on(fetch_in_session(&daemon, id, partitions, setup.size(2000)))?;
        println!(
            "{:<58}{cpu:>12.0}",
            format!("a fetch of one batch, with {partitions} partitions behind")
        );
    }
    for readers in [500, 5000].map(|count| setup.size(count)) {
        let daemon = Daemon::start(setup.scratch, &[])?;
        let cpu =
            runtime.block_on(wait_together(&daemon, readers, setup.size(50_000) / readers))?;
        println!(
            "{:<58}{cpu:>12.0}",
            format!("one of {readers} fetches that wait on one partition")
        );
    }
    Ok(())
}

/// Returns the broker's CPU time for each fetch, in microseconds.
async fn fetch_in_session(
    daemon: &Daemon,
    id: Uuid,
    partitions: usize,
    fetches: usize,
) -> Result<f64> {
    let connection = &mut session::connect(&daemon.address).await?;
    let mut request =
        FetchRequest { session_epoch: 0, max_bytes: 1500, ..fetch(id, 0..partitions, 0) };
    request.session_id = connection.call(&request).await?.session_id;
    request.topics.clear();
    let before = daemon.process().cpu_time()?;
    for _ in 0..fetches {
        request.session_epoch += 1;
        expect_a_batch(&connection.call(&request).await?)?;
    }
    Ok((daemon.process().cpu_time()? - before).as_secs_f64() * 1e6 / fetches as f64)
}

/// Returns the broker's CPU time for each fetch, in microseconds.
async fn wait_together(daemon: &Daemon, readers: usize, rounds: usize) -> Result<f64> {
    let writer = &mut session::connect(&daemon.address).await?;
    let id = session::create(writer, TOPIC, 1, &[]).await?;
    let mut connections = Vec::new();
    for _ in 0..readers {
        connections.push(session::connect(&daemon.address).await?);
    }
    let batch = session::batch(&[None], 100);
    let before = daemon.process().cpu_time()?;
    for round in 0..rounds {
        let request = &FetchRequest { max_wait_ms: 20_000, ..fetch(id, 0..1, round) };
        let read =
            async |connection: &mut Connection| expect_a_batch(&connection.call(request).await?);
        let reading = try_join_all(connections.iter_mut().map(read));
        let writing = async {
            tokio::time::sleep(Duration::from_micros(20) * readers as u32).await;
            session::produce(writer, TOPIC, 0..1, &batch).await
        };
        tokio::try_join!(reading, writing)?;
    }
    Ok((daemon.process().cpu_time()? - before).as_secs_f64() * 1e6 / (readers * rounds) as f64)
}

fn expect_a_batch(response: &FetchResponse) -> Result<()> {
    let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
    let mut batches =
        answers.flat_map(|answer| &answer.records.0).flat_map(|piece| split_batches(piece));
    batches.next().map(drop).ok_or_else(|| "a fetch has come back empty".into())
}
