//! What the brokers are compared on.

use std::cell::RefCell;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::try_join_all;
use rustix::fs::{Advice, fadvise};
use sapwood::unstable::Codec;
use tokio::task::spawn_blocking;

use super::readers::Readers;
use super::results::{Figures, Measure, Results, percentiles};
use super::schedule::Schedule;
use super::testbed::{Broker, Meter, Placement, Testbed, sync_filesystem, without_synced_kafka};
use super::tools;
use super::topic::{BULK, KEYED, Workload};
use super::writers::{Latencies, Writers};
use crate::process::Pinned;
use crate::{Result, fio, session};

const WIDE: Workload = Workload { name: "wide", partitions: 2000, ..KEYED };
const TINY: Workload =
    Workload { name: "tiny", partitions: 16, batches_per_request: 1, record_bytes: 100, ..KEYED };
const LONE: Workload = Workload {
    name: "lone",
    connections: 1,
    in_flight: 1,
    partitions: 1,
    record_bytes: 1024,
    ..TINY
};
const SATURATING: [Workload; 9] = [
    BULK,
    KEYED,
    WIDE,
    TINY,
    LONE,
    Workload { name: "lz4", codec: Codec::Lz4, ..BULK },
    Workload { name: "zstd", codec: Codec::Zstd, ..BULK },
    Workload { name: "hot", partitions: 1, ..BULK },
    // Partitions are dealt out in turn, so with two shards these all start on one.
    Workload { name: "lopsided", stride: 2, ..BULK },
];
const BACKLOG: Workload = Workload { name: "backlog", retention_bytes: None, ..BULK };
const TAILED: Workload = Workload { name: "tailing", connections: 1, partitions: 16, ..KEYED };
/// One consumer reads 2,000 partitions, of which only one is written.
const SPARSE: Workload =
    Workload { name: "sparse", partitions: 2000, stride: 2000, batches_per_request: 1, ..TAILED };
const ENDURING: Workload =
    Workload { name: "endurance", partitions: 16, retention_bytes: Some(2 << 30), ..KEYED };

const STEADY_RATE: u32 = 500;
const BACKLOG_BYTES: u64 = 3_000_000_000;
const BACKLOG_READERS: usize = 4;
const TAILERS: usize = 4;
const ENDURANCE_QUARTER: Duration = Duration::from_secs(300);

pub const NAMES: [&str; 17] = [
    "bulk",
    "keyed",
    "wide",
    "tiny",
    "lone",
    "lz4",
    "zstd",
    "hot",
    "lopsided",
    "steady",
    "tailing",
    "cold",
    "drain",
    "tools",
    "restart",
    "sparse",
    "endurance",
];

/// Whether a case runs when none is named.
pub fn is_usual(name: &str, placement: Placement) -> bool {
    match placement {
        Placement::Apart => !["lopsided", "endurance"].contains(&name),
        Placement::Tls => ["bulk", "keyed", "tiny", "cold"].contains(&name),
        Placement::Shared => {
            name != LONE.name && SATURATING.iter().any(|workload| workload.name == name)
        }
    }
}

pub async fn run(testbed: &mut Testbed, is_chosen: &dyn Fn(&str) -> bool) -> Result<()> {
    warm_up(testbed, &testbed.brokers).await?;
    for workload in SATURATING.into_iter().filter(|workload| is_chosen(workload.name)) {
        saturate(testbed, workload).await?;
    }
    if is_chosen("steady") {
        steady(testbed).await?;
    }
    if is_chosen(TAILED.name) {
        tail(testbed, TAILED, TAILERS).await?;
    }
    if is_chosen("cold") || is_chosen("drain") {
        backlog(testbed, is_chosen).await?;
    }
    if is_chosen("tools") {
        tools::compare(testbed).await?;
    }
    for (contender, broker) in testbed.brokers.iter().enumerate() {
        let peak = broker.process().status_bytes("VmHWM")? as f64 / f64::from(1 << 20);
        testbed.results.add("all of these", contender, vec![(Measure::Memory, peak)]);
    }
    // The cases before this one have left about 2,400 partitions to recover. Those after it would
    // add more.
    if is_chosen("restart") {
        restart(testbed).await?;
        if is_chosen(SPARSE.name) || is_chosen(ENDURING.name) {
            warm_up(testbed, &testbed.brokers[..=Results::PEER]).await?;
        }
    }
    if is_chosen(SPARSE.name) {
        tail(testbed, SPARSE, 1).await?;
    }
    if is_chosen(ENDURING.name) {
        endure(testbed).await?;
    }
    Ok(())
}

async fn writers(testbed: &Testbed, workload: Workload) -> Result<Vec<Writers>> {
    let partitions = (workload.partitions / testbed.scale.divisor).max(workload.partitions.min(16));
    let workload = Workload { partitions, ..workload };
    testbed.prepare(async |broker| Writers::create(broker.address(), workload).await).await
}

async fn read_back(testbed: &Testbed, writers: &[Writers]) -> Result<()> {
    for (broker, writers) in testbed.brokers.iter().zip(writers) {
        writers.read_back(broker.address()).await?;
    }
    Ok(())
}

/// Loads each Kafka, so that its JIT compiler has run before it is measured.
async fn warm_up(testbed: &Testbed, brokers: &[Broker]) -> Result<()> {
    let workloads = [TINY, Workload { partitions: 16, ..KEYED }, BULK];
    for broker in brokers.iter().filter(|broker| matches!(broker, Broker::Kafka(_))) {
        for workload in workloads.into_iter().filter(|_| !testbed.scale.warm_up.is_zero()) {
            let workload = Workload { name: "warm-up", retention_bytes: Some(2 << 30), ..workload };
            let mut writers = Writers::create(broker.address(), workload).await?;
            writers.saturate_for(testbed.scale.warm_up / workloads.len() as u32).await?;
            writers.read_back(broker.address()).await?;
            session::delete(broker.address(), writers.topic.id).await?;
        }
    }
    Ok(())
}

async fn saturate(testbed: &mut Testbed, workload: Workload) -> Result<()> {
    let mut writers = writers(testbed, workload).await?;
    let span = testbed.scale.turn;
    let turn = async |broker: &mut Broker, writers: &mut Writers| {
        let meter = Meter::start(broker.process())?;
        let micros = writers.saturate_for(span).await?;
        let requests = (Measure::Requests, micros.len() as f64 / meter.elapsed());
        let mut figures =
            meter.figures(workload.value_bytes(micros.len() * workload.records_per_request()))?;
        match workload.name {
            "lone" => figures = percentiles(&micros, &[Measure::P50, Measure::P99]),
            "tiny" => figures[0] = requests,
            _ => {}
        }
        Ok(figures)
    };
    testbed.compare(workload.name, &mut writers, turn).await?;
    read_back(testbed, &writers).await?;

    for _ in 0..testbed.scale.turns {
        sync_filesystem(&testbed.scratch)?;
        // The disk's interrupts may be nearer to one CPU than to another.
        let _in_the_brokers_place = Pinned::to(&testbed.broker_cpus)?;
        let figure = match workload.name {
            "bulk" | "hot" => (Measure::Throughput, fio::sequential(&testbed.scratch, span)?),
            "lone" => (Measure::P50, fio::synced(&testbed.scratch, span)?),
            _ => break,
        };
        testbed.results.add(workload.name, Results::FIO, vec![figure]);
    }
    Ok(())
}

async fn steady(testbed: &mut Testbed) -> Result<()> {
    let mut writers = writers(testbed, Workload { name: "steady", ..KEYED }).await?;
    let span = testbed.scale.turn;
    let turn = async |_: &mut Broker, writers: &mut Writers| {
        let micros =
            writers.send_on_ticks(Schedule::per_second(STEADY_RATE).for_span(span)).await?;
        Ok(percentiles(&micros, &[Measure::P50, Measure::P99]))
    };
    testbed.compare("steady", &mut writers, turn).await?;
    read_back(testbed, &writers).await?;
    delete_topics(testbed, &writers).await
}

async fn delete_topics(testbed: &Testbed, writers: &[Writers]) -> Result<()> {
    for (broker, writers) in testbed.brokers.iter().zip(writers) {
        session::delete(broker.address(), writers.topic.id).await?;
    }
    Ok(())
}

/// Measures the time from when a record was due to be sent until each of `consumers` has it. Every
/// request adds one record to each written partition, so a record's offset tells when it was due.
async fn tail(testbed: &mut Testbed, workload: Workload, consumers: usize) -> Result<()> {
    let workload = Workload { connections: KEYED.connections, ..workload };
    let mut writers = writers(testbed, workload).await?;
    let span = testbed.scale.turn;
    let turn = async |broker: &mut Broker, writers: &mut Writers| {
        let starts = writers.topic.ends(broker.address()).await?;
        let mut readers = Vec::new();
        for _ in 0..consumers {
            readers.extend(Readers::connect(broker.address(), &writers.topic, 1, &starts).await?.0);
        }
        let schedule = Schedule::per_second(STEADY_RATE);
        let mut ends = starts.clone();
        for index in writers.topic.workload.written_partitions() {
            ends[index as usize] += i64::from(schedule.ticks_in(span));
        }
        let micros = RefCell::new(Latencies::new(3)?);
        let meter = Meter::start(broker.process())?;
        let arrived = |index: i32, offset| {
            let due = schedule.due((offset - starts[index as usize]) as u32);
            let _ = micros.borrow_mut().record(due.elapsed().as_micros() as u64);
        };
        let reading = try_join_all(readers.iter_mut().map(|reader| reader.read_to(&ends, arrived)));
        tokio::try_join!(writers.send_on_ticks(schedule.for_span(span)), reading)?;
        let mut figures =
            percentiles(&micros.borrow(), &[Measure::P50, Measure::P99, Measure::P999]);
        figures.push((Measure::BrokerBusy, 100.0 * meter.broker_seconds()? / meter.elapsed()));
        Ok(figures)
    };
    testbed.compare(workload.name, &mut writers, turn).await
}

async fn backlog(testbed: &mut Testbed, is_chosen: &dyn Fn(&str) -> bool) -> Result<()> {
    let mut backlogs = writers(testbed, BACKLOG).await?;
    for backlog in &mut backlogs {
        backlog.write_up_to(BACKLOG_BYTES / testbed.scale.divisor as u64).await?;
    }
    if is_chosen("cold") {
        let turn = async |broker: &mut Broker, backlog: &mut Writers| {
            drop_from_page_cache(broker)?;
            read_all(broker, backlog).await
        };
        testbed.compare("cold", &mut backlogs, turn).await?;
    }
    if is_chosen("drain") {
        let mut producers = writers(testbed, Workload { name: "drain", ..KEYED }).await?;
        let turn = async |broker: &mut Broker,
                          (backlog, producer): &mut (&Writers, &mut Writers)| {
            drop_from_page_cache(broker)?;
            let done = Arc::new(AtomicBool::new(false));
            let ticker = Schedule::per_second(STEADY_RATE).until(done.clone());
            let reading = async {
                let figures = read_all(broker, backlog).await;
                done.store(true, Relaxed);
                figures
            };
            let (read, micros) = tokio::try_join!(reading, producer.send_on_ticks(ticker))?;
            Ok([&read[..1], &percentiles(&micros, &[Measure::P99])].concat())
        };
        testbed
            .compare("drain", &mut Vec::from_iter(backlogs.iter().zip(&mut producers)), turn)
            .await?;
        read_back(testbed, &producers).await?;
        delete_topics(testbed, &producers).await?;
    }
    Ok(())
}

/// Reads a whole topic. It uses a thread of its own, or checking a large response would add to a
/// producer's latency.
async fn read_all(broker: &Broker, Writers { topic, .. }: &Writers) -> Result<Figures> {
    let address = broker.address().to_owned();
    let process = broker.process();
    let topic = topic.clone();
    let reading = async move || {
        let ends = topic.ends(&address).await?;
        let starts = vec![0; ends.len()];
        let mut readers = Readers::connect(&address, &topic, BACKLOG_READERS, &starts).await?;
        let meter = Meter::start(process)?;
        meter.figures(topic.workload.value_bytes(readers.read_to(&ends).await?))
    };
    let read = move || session::runtime().and_then(|runtime| runtime.block_on(reading()));
    Ok(spawn_blocking(move || read().map_err(|error| error.to_string())).await??)
}

fn drop_from_page_cache(broker: &Broker) -> Result<()> {
    for index in 0..BACKLOG.partitions {
        for entry in broker.data_dir().join(format!("{}-{index}", BACKLOG.name)).read_dir()? {
            fadvise(File::open(entry?.path())?, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}

/// Measures the time from the start of the process until a write to each of a topic's partitions is
/// acknowledged.
async fn restart(testbed: &mut Testbed) -> Result<()> {
    let cpus = testbed.broker_cpus.clone();
    let span = testbed.scale.turn;
    let turn = async |broker: &mut Broker, (): &mut ()| {
        let workload = Workload { name: "restart", partitions: 16, ..KEYED };
        let mut writers = Writers::create(broker.address(), workload).await?;
        writers.saturate_for(span).await?;
        let started = Pinned::to(&cpus).and_then(|_pinned| broker.kill_and_restart())?;
        writers.topic.ends(broker.address()).await?;
        let mut connection = session::connect(broker.address()).await?;
        session::produce(&mut connection, workload.name, 0..16, &writers.topic.batch).await?;
        let seconds = started.elapsed().as_secs_f64();
        let stored: i64 = writers.topic.ends(broker.address()).await?.iter().sum();
        if stored as u64 != writers.records() + workload.records_per_request() {
            return Err("the restart has lost or repeated records".into());
        }
        session::delete(broker.address(), writers.topic.id).await?;
        Ok(vec![(Measure::Seconds, seconds)])
    };
    testbed.compare("restart", &mut without_synced_kafka(), turn).await
}

/// Loads each broker for twenty minutes, with retention deleting. That is too long to repeat in
/// turns.
async fn endure(testbed: &mut Testbed) -> Result<()> {
    let quarter = ENDURANCE_QUARTER / (testbed.scale.divisor as u32).pow(2);
    for contender in [Results::PEER, Results::SAPWOOD] {
        sync_filesystem(&testbed.scratch)?;
        // The writers connect only now, or they would be closed as idle during the other broker's
        // turn.
        let address = testbed.brokers[contender].address();
        let mut writers = Writers::create(address, ENDURING).await?;
        let mut p99s = Vec::new();
        for _ in 0..4 {
            let ticker = Schedule::per_second(2 * STEADY_RATE).for_span(quarter);
            p99s.extend(percentiles(&writers.send_on_ticks(ticker).await?, &[Measure::P99]));
        }
        writers.read_back(address).await?;
        testbed.results.add("endurance, first quarter", contender, vec![p99s[0]]);
        testbed.results.add("endurance, last quarter", contender, vec![p99s[3]]);
    }
    Ok(())
}
