//! Large batches and small ones, under every codec.

use std::io::Write;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use sapwood::unstable::{Batch, Codec, HEADER_BYTES, Producer, Record};

use super::case::{Case, Setup};
use crate::daemon::Daemon;
use crate::{Result, session};

pub const CASES: &[Case] = &[
    ("full-batches", full_batches),
    ("huge-records", huge_records),
    ("recompression", recompression),
    ("declared-sizes", declared_sizes),
    ("expansion", expansion),
];

/// The budget that a container of 1 GiB gives the broker.
const BUDGET: &str = "sapwood.memory.bytes=268435456";
/// Start-up refuses a limit of which that budget cannot hold three batches.
const LARGE_BATCHES: &str = "message.max.bytes=75000000";
const TOPIC: &str = "codecs";

/// Text that every codec shrinks, and none to less than a quarter.
fn text(bytes: usize) -> Vec<u8> {
    let line = || format!("{:032x}", fastrand::u128(..)).repeat(2).into_bytes();
    let mut text = Vec::from_iter(std::iter::repeat_with(line).take(bytes / 64 + 1)).concat();
    text.truncate(bytes);
    text
}

/// A batch that has `count` records and the compressed `stream`.
fn with_stream(codec: Codec, count: i32, stream: Vec<u8>) -> Bytes {
    let records = Vec::from_iter((0..count).map(|delta| Record::new(delta, None, None)));
    let mut batch = Batch::build(&records, session::now(), codec, Producer::NONE);
    batch.header.length += stream.len() as i32 - batch.records.len() as i32;
    batch.records = stream.into();
    batch.renew_crc();
    batch.to_bytes()
}

fn peak_mib(daemon: &Daemon) -> Result<u64> {
    Ok(daemon.process().status_bytes("VmHWM")? >> 20)
}

/// Creates the topic, and has each of `writers` send `batch` to a partition of its own, `rounds`
/// times. Returns the CPU time that the daemon took for that.
fn write(
    daemon: &Daemon,
    settings: &[(&str, &str)],
    batch: &Bytes,
    writers: i32,
    rounds: usize,
) -> Result<Duration> {
    session::runtime()?.block_on(async {
        let mut connection = session::connect(&daemon.address).await?;
        session::create(&mut connection, TOPIC, writers, settings).await?;
        let before = daemon.process().cpu_time()?;
        let writer = async |index| -> Result<()> {
            let mut connection = session::connect(&daemon.address).await?;
            for _ in 0..rounds {
                session::produce(&mut connection, TOPIC, index..index + 1, batch).await?;
            }
            Ok(())
        };
        try_join_all((0..writers).map(writer)).await?;
        Ok(daemon.process().cpu_time()? - before)
    })
}

/// Batches of librdkafka's default size, from a writer on each of 48 shards.
fn full_batches(setup: &Setup<'_>) -> Result<()> {
    let shards = if setup.is_quick { 2 } else { 48 };
    let rounds = setup.size(10);
    let values = Vec::from_iter((0..980).map(|_| text(1000)));
    println!("| Codec | Batches of 1 MB | CPU for each | Peak resident |\n|---|---|---|---|");
    for codec in Codec::ALL {
        let daemon = Daemon::start(setup.scratch, &[BUDGET, &format!("sapwood.shards={shards}")])?;
        let cpu = write(&daemon, &[], &session::batch_of(&values, codec), shards, rounds)?;
        let count = shards as u32 * rounds as u32;
        let peak = peak_mib(&daemon)?;
        println!("| {} | {count} | {:.2?} | {peak} MiB |", codec.name(), cpu / count);
    }
    Ok(())
}

/// Four writers at once, with a record of 70 MB each.
fn huge_records(setup: &Setup<'_>) -> Result<()> {
    let values = [text(setup.size(70_000_000))];
    println!("| Codec | Batch | CPU for each | Peak resident |\n|---|---|---|---|");
    for codec in Codec::ALL {
        let daemon = Daemon::start(setup.scratch, &[BUDGET, LARGE_BATCHES])?;
        let batch = session::batch_of(&values, codec);
        let cpu = write(&daemon, &[], &batch, 4, 1)? / 4;
        let megabytes = batch.len() / 1_000_000;
        println!("| {} | {megabytes} MB | {cpu:.0?} | {} MiB |", codec.name(), peak_mib(&daemon)?);
    }
    Ok(())
}

/// An uncompressed batch of 30 MB, on a topic that stores zstd.
fn recompression(setup: &Setup<'_>) -> Result<()> {
    let batch = session::batch_of(&[text(setup.size(30_000_000))], Codec::None);
    println!("| Level | CPU | Peak resident |\n|---|---|---|");
    for level in ["3", "22"] {
        let daemon = Daemon::start(setup.scratch, &[BUDGET, LARGE_BATCHES])?;
        let settings = [("compression.type", "zstd"), ("compression.zstd.level", level)];
        let cpu = write(&daemon, &settings, &batch, 1, 1)?;
        println!("| {level} | {cpu:.2?} | {} MiB |", peak_mib(&daemon)?);
    }
    Ok(())
}

/// Small batches whose frames declare large blocks, as franz-go's do, or a large window, as Java's do.
fn declared_sizes(setup: &Setup<'_>) -> Result<()> {
    const PARTITIONS: i32 = 200;
    let plain = session::batch_of(&[text(256)], Codec::None).slice(HEADER_BYTES..);
    let lz4 = |size| -> Result<_> {
        let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(size), vec![]);
        encoder.write_all(&plain)?;
        Ok(with_stream(Codec::Lz4, 1, encoder.finish()?))
    };
    let batches = [
        ("lz4, blocks of 64 KiB", lz4(BlockSize::Max64KB)?),
        ("lz4, blocks of 4 MiB", lz4(BlockSize::Max4MB)?),
        ("zstd, a window of 2 MiB", with_stream(Codec::Zstd, 1, zstd_frame(21, &plain, 1)?)),
        ("zstd, a window of 128 MiB", with_stream(Codec::Zstd, 1, zstd_frame(27, &plain, 1)?)),
    ];
    let rounds = setup.size(1000) as u32;
    println!("| The frame declares | CPU for each batch | Peak resident |\n|---|---|---|");
    for (name, batch) in batches {
        let daemon = Daemon::start(setup.scratch, &[BUDGET, "sapwood.shards=1"])?;
        let cpu = session::runtime()?.block_on(async {
            let mut connection = session::connect(&daemon.address).await?;
            session::create(&mut connection, TOPIC, PARTITIONS, &[]).await?;
            let before = daemon.process().cpu_time()?;
            for _ in 0..rounds {
                session::produce(&mut connection, TOPIC, 0..PARTITIONS, &batch).await?;
            }
            daemon.process().cpu_time().map(|after| after - before)
        })?;
        let each = cpu / (rounds * PARTITIONS as u32);
        println!("| {name} | {each:.1?} | {} MiB |", peak_mib(&daemon)?);
    }
    Ok(())
}

/// A frame of `plain`, `times` over, that does not state its size.
fn zstd_frame(window_log: u32, plain: &[u8], times: usize) -> Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    encoder.window_log(window_log)?;
    (0..times).try_for_each(|_| encoder.write_all(plain))?;
    Ok(encoder.finish()?)
}

/// A batch within the default `message.max.bytes` that expands to 26 GB, beside a client that sends
/// small ones to the same shard.
fn expansion(setup: &Setup<'_>) -> Result<()> {
    const VALUE_BYTES: usize = 64 << 20;
    const FRONT_BYTES: usize = 32;
    let count = setup.size(400) as i32;
    let value = vec![0; VALUE_BYTES];
    let mut stream = Vec::new();
    let mut zeros = None;
    let mut record = Vec::new();
    for delta in 0..count {
        record.clear();
        Record::new(delta, None, Some(&value)).encode(&mut record);
        // All but the first bytes are zeros, so one frame of those serves every record.
        let (front, rest) = record.split_at(record.len() - VALUE_BYTES + FRONT_BYTES);
        stream.extend(zstd_frame(21, front, 1)?);
        zeros = Some(zeros.map_or_else(|| zstd_frame(21, rest, 1), Ok)?);
        stream.extend(zeros.iter().flatten());
    }
    let huge = with_stream(Codec::Zstd, count, stream);
    let small = session::batch_of(&[text(1000)], Codec::Zstd);
    let daemon = Daemon::start(setup.scratch, &[BUDGET, "sapwood.shards=1"])?;
    let (took, mut waits) = session::runtime()?.block_on(async {
        let mut sender = session::connect(&daemon.address).await?;
        let mut other = session::connect(&daemon.address).await?;
        session::create(&mut sender, TOPIC, 2, &[]).await?;
        let started = Instant::now();
        let mut sending = std::pin::pin!(session::produce(&mut sender, TOPIC, 0..1, &huge));
        let mut waits = Vec::new();
        while sending.as_mut().now_or_never().transpose()?.is_none() {
            let sent = Instant::now();
            session::produce(&mut other, TOPIC, 1..2, &small).await?;
            waits.push(sent.elapsed());
        }
        Result::Ok((started.elapsed(), waits))
    })?;
    waits.sort();
    println!(
        "{} bytes that expand to {:.1} GB were stored in {took:.2?}, with {} MiB resident at most.",
        huge.len(),
        count as f64 * VALUE_BYTES as f64 / 1e9,
        peak_mib(&daemon)?
    );
    let (Some(median), Some(slowest)) = (waits.get(waits.len() / 2), waits.last()) else {
        return Ok(());
    };
    let writes = waits.len();
    println!("Meanwhile {writes} small writes took {median:.1?} each, and at most {slowest:.1?}.");
    Ok(())
}
