//! Compacting more keys than memory holds.

use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use sapwood::unstable::{Batch, Codec, Connection, Producer, Record, Timestamp};
use tokio::runtime::Runtime;

use super::case::{Case, Setup};
use crate::daemon::Daemon;
use crate::kafka::Kafka;
use crate::process::Process;
use crate::{Result, session};

pub const CASES: &[Case] =
    &[("many-keys", many_keys), ("key-mixes", key_mixes), ("key-scaling", key_scaling)];

const TOPIC: &str = "compacted";
const BACKOFF: &str = "log.cleaner.backoff.ms=100";
const MIB: usize = 1 << 20;
const BATCH_BYTES: usize = 500_000;
/// With a key of 36 bytes, a record takes about 64.
const VALUE: &[u8] = &[b'v'; 19];
const SEGMENT_MS: i64 = 600_000;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Gives the key of the record with this number.
type Keys<'a> = &'a dyn Fn(u64) -> Vec<u8>;

fn many_keys(setup: &Setup<'_>) -> Result<()> {
    let records = setup.size(20_000_000) as u64;
    print_heading();
    Ours::start(setup, 256)?.compact("sapwood", 0..records, &uuid, Codec::None)?;
    if setup.is_quick {
        return Ok(());
    }
    let kafka = Kafka::start(setup.scratch, &[BACKOFF])?;
    let mut topic = Topic::create(&kafka.address)?;
    let log_bytes = topic.fill(0..records, &uuid, Codec::None)?;
    let checkpoint = kafka.dir().join("data/cleaner-offset-checkpoint");
    let last_line = format!("{TOPIC} 0 {records}\n");
    let is_done = || Ok(std::fs::read_to_string(&checkpoint)?.contains(&last_line));
    topic.measure("Kafka", kafka.process(), log_bytes, is_done).map(drop)
}

fn key_mixes(setup: &Setup<'_>) -> Result<()> {
    let records = setup.size(4_000_000) as u64 / if setup.is_quick { 4 } else { 1 };
    let random = |number| Rng::with_seed(number).u64(..records / 2);
    let padded = |number| format!("region/eu-west/tenant/{:012}/profile/settings", random(number));
    let mixes: [(&str, u64, Keys<'_>, Codec); 6] = [
        ("twice, far apart", records, &|number| uuid(number % (records / 2)), Codec::None),
        ("at random", records, &|number| uuid(random(number)), Codec::None),
        ("100 hot keys", records, &|number| uuid(number % 100), Codec::None),
        ("keys of 1 KB", records / 16, &|number| long_key(random(number) / 16), Codec::None),
        ("lz4", records, &|number| uuid(random(number)), Codec::Lz4),
        ("zstd, alike keys", records, &|number| padded(number).into(), Codec::Zstd),
    ];
    print_heading();
    for (name, records, keys, codec) in mixes {
        Ours::start(setup, 64)?.compact(name, 0..records, keys, codec)?;
    }
    let mut ours = Ours::start(setup, 64)?;
    ours.compact("distinct", 0..records, &uuid, Codec::None)?;
    ours.compact("and then 1% again", 0..records / 100, &uuid, Codec::None)
}

/// The last of these has as many keys for each byte of memory as 200 million have in 256 MiB.
fn key_scaling(setup: &Setup<'_>) -> Result<()> {
    print_heading();
    for records in [2_500_000, 25_000_000] {
        let records = setup.size(records) as u64 / if setup.is_quick { 4 } else { 1 };
        let keys = |number| uuid(number % (records / 2));
        let name = format!("{records}, 32 MiB");
        Ours::start(setup, 32)?.compact(&name, 0..records, &keys, Codec::None)?;
    }
    Ok(())
}

fn uuid(number: u64) -> Vec<u8> {
    let mut key = format!("{:032x}", Rng::with_seed(number).u128(..)).into_bytes();
    [20, 16, 12, 8].into_iter().for_each(|at| key.insert(at, b'-'));
    key
}

fn long_key(number: u64) -> Vec<u8> {
    let mut key = vec![0; 1000];
    Rng::with_seed(number).fill(&mut key);
    key
}

fn print_heading() {
    let names = ["log, MB", "s", "CPU, s", "read/log", "written/log", "peak MiB"];
    println!("{:<20}{}", "", names.map(|name| format!("{name:>12}")).concat());
}

struct Ours {
    topic: Topic,
    daemon: Daemon,
}

impl Ours {
    fn start(setup: &Setup<'_>, memory_mib: usize) -> Result<Self> {
        let memory = format!("sapwood.memory.bytes={}", memory_mib * MIB);
        let daemon = Daemon::start(setup.scratch, &[BACKOFF, &memory])?;
        Ok(Self { topic: Topic::create(&daemon.address)?, daemon })
    }

    /// Appends the records, and measures their compaction. Fails if that moves too many bytes.
    fn compact(
        &mut self,
        name: &str,
        numbers: Range<u64>,
        keys: Keys<'_>,
        codec: Codec,
    ) -> Result<()> {
        let Self { topic, daemon } = self;
        topic.fill(numbers, keys, codec)?;
        let size = format!(r#"partition_size_bytes{{topic="{TOPIC}",partition="0"}}"#);
        let log_bytes = daemon.metric(&size)?;
        let passes = daemon.metric("compactions_total")?;
        let is_done = || Ok(daemon.metric("compactions_total")? > passes);
        let [read, written] = topic.measure(name, daemon.process(), log_bytes, is_done)?;
        // A tiny log is outweighed by the journal and the checkpoints.
        if log_bytes > 10e6 && (read > 4.0 || written > 2.0) {
            return Err("compaction moved too many bytes".into());
        }
        Ok(())
    }
}

/// A topic of one partition, which is compacted only while that is measured.
struct Topic {
    connection: Connection,
    runtime: Runtime,
    /// The records' timestamp. Both brokers roll when it moves on by more than `segment.ms`.
    time: Timestamp,
}

impl Topic {
    fn create(address: &str) -> Result<Self> {
        let runtime = session::runtime()?;
        let mut connection = runtime.block_on(session::connect(address))?;
        let segment_ms = SEGMENT_MS.to_string();
        let settings = [("segment.ms", &segment_ms[..]), ("min.cleanable.dirty.ratio", "0")];
        runtime.block_on(session::create(&mut connection, TOPIC, 1, &settings))?;
        runtime.block_on(session::ends(&mut connection, TOPIC, 1))?;
        Ok(Self { connection, runtime, time: Timestamp(session::now().0 - 10 * SEGMENT_MS) })
    }

    /// Appends the records and closes their segment. Gives their size.
    fn fill(&mut self, numbers: Range<u64>, keys: Keys<'_>, codec: Codec) -> Result<f64> {
        self.set_policy("delete")?;
        let per_batch = BATCH_BYTES / (keys(0).len() + VALUE.len());
        let mut bytes = 0;
        for first in numbers.clone().step_by(per_batch) {
            let keys = Vec::from_iter((first..numbers.end).take(per_batch).map(keys));
            bytes += self.append(&keys, codec)?;
        }
        self.time.0 += 2 * SEGMENT_MS;
        self.append(&[b"next".into()], Codec::None)?;
        Ok(bytes as f64)
    }

    fn append(&mut self, keys: &[Vec<u8>], codec: Codec) -> Result<usize> {
        let records =
            (0..).zip(keys).map(|(delta, key)| Record::new(delta, Some(key), Some(VALUE)));
        let batch = Batch::build(&Vec::from_iter(records), self.time, codec, Producer::NONE);
        let batch = batch.to_bytes();
        self.runtime.block_on(session::produce(&mut self.connection, TOPIC, 0..1, &batch))?;
        Ok(batch.len())
    }

    fn set_policy(&mut self, policy: &str) -> Result<()> {
        self.runtime.block_on(session::set(&mut self.connection, TOPIC, "cleanup.policy", policy))
    }

    /// Turns compaction on, and prints what it has cost `broker` when it `is_done`. Gives the bytes
    /// read and written, as multiples of the log's size.
    fn measure(
        &mut self,
        name: &str,
        broker: Process,
        log_bytes: f64,
        is_done: impl Fn() -> Result<bool>,
    ) -> Result<[f64; 2]> {
        let bytes_before = disk_traffic(broker)?;
        let cpu_before = broker.cpu_time()?;
        let started = Instant::now();
        self.set_policy("compact")?;
        while !is_done()? {
            if started.elapsed() > 4 * crate::TIMEOUT {
                return Err("gave up waiting for compaction".into());
            }
            std::thread::sleep(POLL_INTERVAL + started.elapsed() / 100);
        }
        let seconds = started.elapsed().as_secs_f64();
        let cpu = (broker.cpu_time()? - cpu_before).as_secs_f64();
        let bytes = disk_traffic(broker)?;
        let [read, written] = [0, 1].map(|index| (bytes[index] - bytes_before[index]) / log_bytes);
        let peak = broker.status_bytes("VmHWM")? as f64 / MIB as f64;
        let figures = [log_bytes / 1e6, seconds, cpu, read, written, peak];
        println!("{name:<20}{}", figures.map(|figure| format!("{figure:>12.2}")).concat());
        Ok([read, written])
    }
}

/// The bytes that a process has read from disk, and written. What it finds in the page cache does
/// not count.
fn disk_traffic(Process(id): Process) -> Result<[f64; 2]> {
    let io = procfs::process::Process::new(id as i32)?.io()?;
    Ok([io.read_bytes as f64, io.write_bytes as f64])
}
