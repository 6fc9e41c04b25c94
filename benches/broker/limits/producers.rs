//! Many idempotent producers and open transactions, on one shard with its default memory.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rustix::process::Signal;
use sapwood::unstable::messages::find_coordinator::FindCoordinatorRequest;
use sapwood::unstable::messages::produce::*;
use sapwood::unstable::messages::transactions::*;
use sapwood::unstable::messages::{ApiVersionsRequest, TopicPartitions};
use sapwood::unstable::{Batch, Codec, Connection, ErrorCode, Producer, Record};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpSocket};

use super::case::{Case, Setup};
use crate::daemon::Daemon;
use crate::session::{self, until};
use crate::{Result, usage};

pub const CASES: &[Case] = &[
    ("producer-pairs", pairs),
    ("producer-flood", flood),
    ("open-transactions", open_transactions),
];

const ONE_SHARD: &str = "sapwood.shards=1";
const TOPIC: &str = "crowded";
const FIRST_PRODUCER_ID: i64 = 1 << 40;
const BATCHES_PER_REQUEST: usize = 1000;
const CONNECTIONS: usize = 64;

/// A million pairs of a producer and a partition, each with five batches.
fn pairs(setup: &Setup<'_>) -> Result<()> {
    println!(
        "| Producers × partitions | CPU a batch, µs | Longest wait of another client, ms \
         | Peak, MiB | Checkpoint, MB | Start after a kill, s | Stop, s | Start, s \
         | Resident then, bytes a pair | DescribeProducers, s |\n|{}",
        "---|".repeat(10)
    );
    let count = if setup.is_quick { 1000 } else { 1_000_000 };
    for partitions in [setup.size(1000), 1] {
        session::runtime()?.block_on(measure_pairs(setup, count, partitions))?;
    }
    Ok(())
}

async fn measure_pairs(setup: &Setup<'_>, count: usize, partitions: usize) -> Result<()> {
    let mut daemon = Daemon::start(setup.scratch, &[ONE_SHARD])?;
    let mut connection = create(&daemon, TOPIC, partitions).await?;
    let resident_before = daemon.process().status_bytes("VmRSS")?;
    let cpu_before = daemon.process().cpu_time()?;
    let (first_offsets, longest_wait) = beside_a_probe(&daemon.address, async {
        let first = offsets(write(&mut connection, TOPIC, partitions, 0..count, 0).await?)?;
        for sequence in 1..5 {
            offsets(write(&mut connection, TOPIC, partitions, 0..count, sequence).await?)?;
        }
        Ok(first)
    })
    .await?;
    let cpu = (daemon.process().cpu_time()? - cpu_before).div_f64(5.0 * count as f64);
    let peak = daemon.process().status_bytes("VmHWM")?;

    daemon.restart(Signal::KILL)?;
    let recovery = daemon.start_up;
    let stopping = Instant::now();
    let stop = daemon.restart(Signal::TERM)? - stopping;
    let resident = daemon.process().status_bytes("VmRSS")?.saturating_sub(resident_before);
    let checkpoint = usage::bytes_under(&daemon.dir().join("data/.sapwood/checkpoints"), "")?;

    let mut connection = session::connect(&daemon.address).await?;
    if offsets(write(&mut connection, TOPIC, partitions, 0..count, 0).await?)? != first_offsets {
        return Err("a retry was not recognised".into());
    }
    let describing = Instant::now();
    if describe(&mut connection, partitions).await?.len() != count {
        return Err("DescribeProducers lacks producers".into());
    }
    println!(
        "| {} × {partitions} | {:.1} | {} | {} | {:.1} | {:.2} | {:.2} | {:.2} | {} | {:.2} |",
        count / partitions,
        cpu.as_secs_f64() * 1e6,
        longest_wait.as_millis(),
        peak >> 20,
        checkpoint as f64 / 1e6,
        recovery.as_secs_f64(),
        stop.as_secs_f64(),
        daemon.start_up.as_secs_f64(),
        resident / count as u64,
        describing.elapsed().as_secs_f64(),
    );
    Ok(())
}

/// One client makes new producers until it is refused. Those of another must still be taken.
fn flood(setup: &Setup<'_>) -> Result<()> {
    let daemon = Daemon::start(setup.scratch, &[ONE_SHARD])?;
    session::runtime()?.block_on(async {
        let mut connection = create(&daemon, TOPIC, 1).await?;
        // A quick run stops far short of the limit.
        let sent = if setup.is_quick { 1000 } else { 3_000_000 };
        let mut taken = 0;
        for first in (0..sent).step_by(100_000) {
            let pairs = first..sent.min(first + 100_000);
            for answer in write(&mut connection, TOPIC, 1, pairs, 0).await? {
                match answer.error {
                    ErrorCode::NONE => taken += 1,
                    ErrorCode::POLICY_VIOLATION => {}
                    error => return Err(format!("a write failed with {error}").into()),
                }
            }
        }
        offsets(write(&mut connection, TOPIC, 1, 0..1000, 1).await?)?;
        let others = setup.size(100_000);
        let mut connection = connect_from_elsewhere(&daemon).await?;
        offsets(write(&mut connection, TOPIC, 1, sent..sent + others / 4, 0).await?)?;
        create(&daemon, "other", 1).await?;
        offsets(write(&mut connection, "other", 1, 0..others, 0).await?)?;
        println!(
            "One client got {taken} of {sent} producers, and those could go on. Another then got \
             all of its {} in the same topic, and {others} in another. The peak was {} MiB.",
            others / 4,
            daemon.process().status_bytes("VmHWM")? >> 20
        );
        Ok(())
    })
}

/// Connects through a relay, so that the broker sees another address.
async fn connect_from_elsewhere(daemon: &Daemon) -> Result<Connection> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 2], 0).into())?;
    let mut broker = socket.connect(daemon.address.parse()?).await?;
    let relay = TcpListener::bind("127.0.0.1:0").await?;
    let address = relay.local_addr()?.to_string();
    tokio::spawn(async move {
        let (mut client, _) = relay.accept().await?;
        client.set_nodelay(true).and(broker.set_nodelay(true))?;
        copy_bidirectional(&mut client, &mut broker).await
    });
    session::connect(&address).await
}

/// Transactions are opened on one partition, outlast a kill, and are aborted.
fn open_transactions(setup: &Setup<'_>) -> Result<()> {
    println!("| Open | CPU to open one, µs | To recover one | To abort one |\n|---|---|---|---|");
    let counts = if setup.is_quick { &[CONNECTIONS][..] } else { &[6000, 48_000] };
    for count in counts {
        session::runtime()?.block_on(measure_transactions(setup, *count))?;
    }
    Ok(())
}

async fn measure_transactions(setup: &Setup<'_>, count: usize) -> Result<()> {
    let mut daemon = Daemon::start(setup.scratch, &[ONE_SHARD])?;
    create(&daemon, TOPIC, 1).await?;
    let producers = for_each(&daemon, 0..count, init_producer).await?;
    let cpu_before = daemon.process().cpu_time()?;
    for_each(&daemon, &producers, async |connection, (id, producer)| {
        let partitions = vec![ProducePartition {
            index: 0,
            records: Some(batch(*producer).in_transaction().to_bytes()),
        }];
        let request =
            ProduceRequest { transactional_id: Some(id.clone()), ..request(TOPIC, partitions) };
        session::check(&connection.call(&request).await?)
    })
    .await?;
    let opening = daemon.process().cpu_time()? - cpu_before;

    daemon.restart(Signal::KILL)?;
    let recovering = daemon.process().cpu_time()?;
    let mut connection = session::connect(&daemon.address).await?;
    let mut count_open = async || {
        let described = describe(&mut connection, 1).await?;
        Result::Ok(described.iter().filter(|producer| producer.open_from.0 >= 0).count())
    };
    if count_open().await? != count {
        return Err("an open transaction was lost".into());
    }
    for_each(&daemon, &producers, async |connection, (id, producer)| {
        let request = EndTxnRequest {
            transactional_id: id.clone(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            is_committed: false,
        };
        let end = async || Ok((!connection.call(&request).await?.error.is_error()).then_some(()));
        until("an abort", end).await
    })
    .await?;
    until("the markers", async || Ok((count_open().await? == 0).then_some(()))).await?;
    let ending = daemon.process().cpu_time()? - recovering;
    let [opening, recovering, ending] =
        [opening, recovering, ending].map(|cpu| cpu.as_secs_f64() * 1e6 / count as f64);
    println!("| {count} | {opening:.0} | {recovering:.0} | {ending:.0} |");
    Ok(())
}

async fn init_producer(connection: &mut Connection, number: usize) -> Result<(String, Producer)> {
    let id = format!("producer-{number}");
    let find = FindCoordinatorRequest { key_type: 1, keys: vec![id.clone()], ..Default::default() };
    let init = InitProducerIdRequest {
        transactional_id: Some(id.clone()),
        transaction_timeout_ms: 900_000,
        ..Default::default()
    };
    let given = until("a producer id", async || {
        let given = connection.call(&init).await?;
        if given.error.is_error() {
            connection.call(&find).await?;
        }
        Ok(Some(given).filter(|given| !given.error.is_error()))
    });
    let given = given.await?;
    Ok((id, Producer { id: given.producer_id, epoch: given.producer_epoch, base_sequence: 0 }))
}

/// Does `work` for each item, over many connections at once.
async fn for_each<T, R>(
    daemon: &Daemon,
    items: impl IntoIterator<Item = T, IntoIter: Clone>,
    work: impl AsyncFn(&mut Connection, T) -> Result<R>,
) -> Result<Vec<R>> {
    let items = items.into_iter();
    let share = async |first| {
        let mut connection = session::connect(&daemon.address).await?;
        let mut results = Vec::new();
        for item in items.clone().skip(first).step_by(CONNECTIONS) {
            results.push(work(&mut connection, item).await?);
        }
        Result::Ok(results)
    };
    Ok(try_join_all((0..CONNECTIONS).map(share)).await?.into_iter().flatten().collect())
}

/// Awaits `work`, and also gives the longest that another thread's requests took meanwhile.
async fn beside_a_probe<T>(
    address: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<(T, Duration)> {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let address = address.to_owned();
    let probe = async move || {
        let mut connection = session::connect(&address).await?;
        let mut longest = Duration::ZERO;
        while !IS_DONE.load(Relaxed) {
            let sent = Instant::now();
            connection.call(&ApiVersionsRequest::default()).await?;
            longest = longest.max(sent.elapsed());
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Result::Ok(longest)
    };
    IS_DONE.store(false, Relaxed);
    let thread = std::thread::spawn(move || session::runtime().ok()?.block_on(probe()).ok());
    let outcome = work.await;
    IS_DONE.store(true, Relaxed);
    Ok((outcome?, thread.join().ok().flatten().ok_or("the probe failed")?))
}

async fn create(daemon: &Daemon, topic: &str, partitions: usize) -> Result<Connection> {
    let mut connection = session::connect(&daemon.address).await?;
    session::create(&mut connection, topic, partitions as i32, &[]).await?;
    session::ends(&mut connection, topic, partitions as i32).await?;
    Ok(connection)
}

/// Sends a batch for each of the numbered `pairs`. Every producer writes to all the `partitions`.
async fn write(
    connection: &mut Connection,
    topic: &str,
    partitions: usize,
    pairs: Range<usize>,
    base_sequence: i32,
) -> Result<Vec<ProducedPartition>> {
    let mut answers = Vec::new();
    for first in pairs.clone().step_by(BATCHES_PER_REQUEST) {
        let batches = (first..pairs.end.min(first + BATCHES_PER_REQUEST)).map(|pair| {
            let id = FIRST_PRODUCER_ID + (pair / partitions) as i64;
            let records = Some(batch(Producer { id, epoch: 0, base_sequence }).to_bytes());
            ProducePartition { index: (pair % partitions) as i32, records }
        });
        let mut response = connection.call(&request(topic, batches.collect())).await?;
        answers.extend(response.topics.remove(0).partitions);
    }
    Ok(answers)
}

/// The offsets of batches that must all have been taken.
fn offsets(answers: Vec<ProducedPartition>) -> Result<Vec<i64>> {
    let offset = |ProducedPartition { error, base_offset, .. }| match error {
        ErrorCode::NONE => Ok(base_offset.0),
        _ => Err(format!("a write failed with {error}").into()),
    };
    answers.into_iter().map(offset).collect()
}

fn batch(producer: Producer) -> Batch {
    Batch::build(&[Record::new(0, None, Some(b"v"))], session::now(), Codec::None, producer)
}

fn request(topic: &str, partitions: Vec<ProducePartition>) -> ProduceRequest {
    let topics = vec![ProduceTopic { name: topic.into(), partitions, ..Default::default() }];
    ProduceRequest { acks: -1, timeout_ms: 30_000, topics, ..Default::default() }
}

async fn describe(
    connection: &mut Connection,
    partitions: usize,
) -> Result<Vec<DescribedProducer>> {
    let partitions = (0..partitions as i32).collect();
    let topics = vec![TopicPartitions { name: TOPIC.into(), partitions }];
    let topic = connection.call(&DescribeProducersRequest { topics }).await?.topics.remove(0);
    Ok(topic.partitions.into_iter().flat_map(|partition| partition.producers).collect())
}
