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

use super::field::{Broker, Field, Meter, Placement, quieten, without_synced_kafka};
use super::metronome::Tempo;
use super::readers::Readers;
use super::results::{Figures, Measure, Results, percentiles};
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
/// A consumer of all these has news from one.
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
        Placement::Shared => name != LONE.name && SATURATING.iter().any(|it| it.name == name),
    }
}

pub async fn run(field: &mut Field, is_chosen: &dyn Fn(&str) -> bool) -> Result<()> {
    warm_up(field, &field.brokers).await?;
    for workload in SATURATING.into_iter().filter(|it| is_chosen(it.name)) {
        saturate(field, workload).await?;
    }
    if is_chosen("steady") {
        steady(field).await?;
    }
    if is_chosen(TAILED.name) {
        tail(field, TAILED, TAILERS).await?;
    }
    if is_chosen("cold") || is_chosen("drain") {
        backlog(field, is_chosen).await?;
    }
    if is_chosen("tools") {
        tools::compare(field).await?;
    }
    for (contender, broker) in field.brokers.iter().enumerate() {
        let peak = broker.process().status_bytes("VmHWM")? as f64 / f64::from(1 << 20);
        field.results.add("all of these", contender, vec![(Measure::Memory, peak)]);
    }
    // Those before it have left about 2,400 partitions, and these after it would add more.
    if is_chosen("restart") {
        restart(field).await?;
        if is_chosen(SPARSE.name) || is_chosen(ENDURING.name) {
            warm_up(field, &field.brokers[..=Results::PEER]).await?;
        }
    }
    if is_chosen(SPARSE.name) {
        tail(field, SPARSE, 1).await?;
    }
    if is_chosen(ENDURING.name) {
        endure(field).await?;
    }
    Ok(())
}

async fn writers(field: &Field, workload: Workload) -> Result<Vec<Writers>> {
    let partitions = (workload.partitions / field.scale.divisor).max(workload.partitions.min(16));
    let workload = Workload { partitions, ..workload };
    field.prepare(async |broker| Writers::create(broker.address(), workload).await).await
}

async fn read_back(field: &Field, writers: &[Writers]) -> Result<()> {
    for (broker, writers) in field.brokers.iter().zip(writers) {
        writers.read_back(broker.address()).await?;
    }
    Ok(())
}

/// Only the JVMs need it.
async fn warm_up(field: &Field, brokers: &[Broker]) -> Result<()> {
    let workloads = [TINY, Workload { partitions: 16, ..KEYED }, BULK];
    for broker in brokers.iter().filter(|it| matches!(it, Broker::Kafka(_))) {
        for workload in workloads.into_iter().filter(|_| !field.scale.warm_up.is_zero()) {
            let workload = Workload { name: "warm-up", retention_bytes: Some(2 << 30), ..workload };
            let mut writers = Writers::create(broker.address(), workload).await?;
            writers.saturate_for(field.scale.warm_up / workloads.len() as u32).await?;
            writers.read_back(broker.address()).await?;
            session::delete(broker.address(), writers.topic.id).await?;
        }
    }
    Ok(())
}

async fn saturate(field: &mut Field, workload: Workload) -> Result<()> {
    let (mut writers, span) = (writers(field, workload).await?, field.scale.turn);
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
    field.compare(workload.name, &mut writers, turn).await?;
    read_back(field, &writers).await?;

    for _ in 0..field.scale.turns {
        quieten(&field.scratch)?;
        // The disk's interrupts may be nearer to one CPU than to another.
        let _in_the_brokers_place = Pinned::to(&field.broker_cpus)?;
        let figure = match workload.name {
            "bulk" | "hot" => (Measure::Throughput, fio::sequential(&field.scratch, span)?),
            "lone" => (Measure::P50, fio::synced(&field.scratch, span)?),
            _ => break,
        };
        field.results.add(workload.name, Results::FIO, vec![figure]);
    }
    Ok(())
}

async fn steady(field: &mut Field) -> Result<()> {
    let (mut writers, span) =
        (writers(field, Workload { name: "steady", ..KEYED }).await?, field.scale.turn);
    let turn = async |_: &mut Broker, writers: &mut Writers| {
        let micros = writers.keep_time(Tempo::per_second(STEADY_RATE).for_span(span)).await?;
        Ok(percentiles(&micros, &[Measure::P50, Measure::P99]))
    };
    field.compare("steady", &mut writers, turn).await?;
    read_back(field, &writers).await?;
    forget(field, &writers).await
}

async fn forget(field: &Field, writers: &[Writers]) -> Result<()> {
    for (broker, writers) in field.brokers.iter().zip(writers) {
        session::delete(broker.address(), writers.topic.id).await?;
    }
    Ok(())
}

/// From when a record was due to be sent until each of `consumers` has it. Every request adds one
/// record to each written partition, so an offset tells when that was.
async fn tail(field: &mut Field, workload: Workload, consumers: usize) -> Result<()> {
    let workload = Workload { connections: KEYED.connections, ..workload };
    let (mut writers, span) = (writers(field, workload).await?, field.scale.turn);
    let turn = async |broker: &mut Broker, writers: &mut Writers| {
        let (starts, mut readers) = (writers.topic.ends(broker.address()).await?, Vec::new());
        for _ in 0..consumers {
            readers.extend(Readers::connect(broker.address(), &writers.topic, 1, &starts).await?.0);
        }
        let (tempo, mut ends) = (Tempo::per_second(STEADY_RATE), starts.clone());
        for index in writers.topic.workload.written_partitions() {
            ends[index as usize] += i64::from(tempo.beats_in(span));
        }
        let (micros, meter) = (RefCell::new(Latencies::new(3)?), Meter::start(broker.process())?);
        let arrived = |index: i32, offset| {
            let due = tempo.due((offset - starts[index as usize]) as u32);
            let _ = micros.borrow_mut().record(due.elapsed().as_micros() as u64);
        };
        let reading = try_join_all(readers.iter_mut().map(|it| it.read_to(&ends, arrived)));
        tokio::try_join!(writers.keep_time(tempo.for_span(span)), reading)?;
        let mut figures =
            percentiles(&micros.borrow(), &[Measure::P50, Measure::P99, Measure::P999]);
        figures.push((Measure::BrokerBusy, 100.0 * meter.broker_seconds()? / meter.elapsed()));
        Ok(figures)
    };
    field.compare(workload.name, &mut writers, turn).await
}

async fn backlog(field: &mut Field, is_chosen: &dyn Fn(&str) -> bool) -> Result<()> {
    let mut backlogs = writers(field, BACKLOG).await?;
    for backlog in &mut backlogs {
        backlog.write_up_to(BACKLOG_BYTES / field.scale.divisor as u64).await?;
    }
    if is_chosen("cold") {
        let turn = async |broker: &mut Broker, backlog: &mut Writers| {
            drop_from_page_cache(broker)?;
            read_all(broker, backlog).await
        };
        field.compare("cold", &mut backlogs, turn).await?;
    }
    if is_chosen("drain") {
        let mut producers = writers(field, Workload { name: "drain", ..KEYED }).await?;
        let turn = async |broker: &mut Broker,
                          (backlog, producer): &mut (&Writers, &mut Writers)| {
            drop_from_page_cache(broker)?;
            let done = Arc::new(AtomicBool::new(false));
            let metronome = Tempo::per_second(STEADY_RATE).until(done.clone());
            let reading = async {
                let figures = read_all(broker, backlog).await;
                done.store(true, Relaxed);
                figures
            };
            let (read, micros) = tokio::try_join!(reading, producer.keep_time(metronome))?;
            Ok([&read[..1], &percentiles(&micros, &[Measure::P99])].concat())
        };
        field
            .compare("drain", &mut Vec::from_iter(backlogs.iter().zip(&mut producers)), turn)
            .await?;
        read_back(field, &producers).await?;
        forget(field, &producers).await?;
    }
    Ok(())
}

/// On a thread of its own, or checking a large response would add to a producer's latency.
async fn read_all(broker: &Broker, Writers { topic, .. }: &Writers) -> Result<Figures> {
    let (address, process, topic) = (broker.address().to_owned(), broker.process(), topic.clone());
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

/// From the start of the process until a write to each of a topic's partitions is acknowledged.
async fn restart(field: &mut Field) -> Result<()> {
    let (cpus, span) = (field.broker_cpus.clone(), field.scale.turn);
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
    field.compare("restart", &mut without_synced_kafka(), turn).await
}

/// Twenty minutes for each broker, with retention deleting. It is too long to take in turns.
async fn endure(field: &mut Field) -> Result<()> {
    let quarter = ENDURANCE_QUARTER / (field.scale.divisor as u32).pow(2);
    for contender in [Results::PEER, Results::SAPWOOD] {
        quieten(&field.scratch)?;
        // Not before its turn, or its connections would be closed as idle during the other's.
        let address = field.brokers[contender].address();
        let (mut writers, mut p99s) = (Writers::create(address, ENDURING).await?, Vec::new());
        for _ in 0..4 {
            let metronome = Tempo::per_second(2 * STEADY_RATE).for_span(quarter);
            p99s.extend(percentiles(&writers.keep_time(metronome).await?, &[Measure::P99]));
        }
        writers.read_back(address).await?;
        field.results.add("endurance, first quarter", contender, vec![p99s[0]]);
        field.results.add("endurance, last quarter", contender, vec![p99s[3]]);
    }
    Ok(())
}
