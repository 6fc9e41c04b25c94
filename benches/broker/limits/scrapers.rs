//! Many series, and many scrapers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use flate2::read::GzDecoder;
use sapwood::unstable::messages::committed_offsets::*;
use sapwood::unstable::messages::find_coordinator::FindCoordinatorRequest;

use super::case::{Case, Setup};
use super::catalog::settle;
use crate::daemon::Daemon;
use crate::{Result, session};

pub const CASES: &[Case] =
    &[("large-scrapes", large_scrapes), ("stalled-scrapers", stalled_scrapers)];

const TOPIC: &str = "t";
const STALLED_SCRAPERS: usize = 100;
/// How many groups commit at once.
const COMMITTERS: usize = 50;

/// One compressed scrape of a million offsets, in three shapes, and of 100,000 partitions.
fn large_scrapes(setup: &Setup<'_>) -> Result<()> {
    println!(
        "{:>8}{:>12}{:>10}{:>10}{:>8}{:>8}{:>18}",
        "groups", "partitions", "series", "page, MB", "s", "CPU s", "peak rises, MiB"
    );
    let shapes = [
        (setup.size(10_000), 100),
        (10, setup.size(100_000)),
        (setup.size(200_000), if setup.is_quick { 1 } else { 5 }),
        (0, setup.size(100_000)),
    ];
    for (groups, partitions) in shapes {
        let daemon = Daemon::start(setup.scratch, &[])?;
        session::runtime()?.block_on(fill(&daemon, groups, partitions))?;
        let process = daemon.process();
        if !setup.is_quick {
            settle(process)?;
        }
        // This resets the peak to what is resident now.
        std::fs::write(format!("/proc/{}/clear_refs", process.0), "5")?;
        let resident = process.status_bytes("VmRSS")?;
        let cpu_before = process.cpu_time()?;
        let began = Instant::now();
        let compressed = daemon.scrape("gzip")?;
        let seconds = began.elapsed().as_secs_f64();
        let cpu = (process.cpu_time()? - cpu_before).as_secs_f64();
        let rise = mebibytes(process.status_bytes("VmHWM")?.saturating_sub(resident));
        let (series, bytes) = check(&compressed, groups, partitions)?;
        let megabytes = bytes as f64 / 1e6;
        println!(
            "{groups:>8}{partitions:>12}{series:>10}{megabytes:>10.0}{seconds:>8.2}{cpu:>8.2}{rise:>18.1}"
        );
    }
    Ok(())
}

/// Scrapers that ask and never read, beside one that does.
fn stalled_scrapers(setup: &Setup<'_>) -> Result<()> {
    let partitions = setup.size(5000);
    let daemon = Daemon::start(setup.scratch, &["sapwood.memory.bytes=134217728"])?;
    session::runtime()?.block_on(fill(&daemon, 4, partitions))?;
    let scrape = || {
        let began = Instant::now();
        let compressed = daemon.scrape("gzip")?;
        let took = began.elapsed();
        check(&compressed, 4, partitions).map(|_| took)
    };
    let alone = scrape()?;
    let resident = daemon.process().status_bytes("VmRSS")?;
    let stalled = (0..STALLED_SCRAPERS).map(|_| ask(&daemon, "/metrics"));
    let _stalled = stalled.collect::<Result<Vec<_>>>()?;
    let began = Instant::now();
    ask(&daemon, "/healthz")?.read_to_end(&mut Vec::new())?;
    let health = began.elapsed();
    let [first, later] = [scrape()?, scrape()?];
    let rise = mebibytes(daemon.process().status_bytes("VmHWM")?.saturating_sub(resident));

    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    println!("{partitions} partitions, and {STALLED_SCRAPERS} scrapers that never read");
    println!("the peak rises by {rise:.1} MiB, and /healthz takes {:.1} ms", ms(health));
    println!(
        "a scrape takes {:.0} ms before they come, {:.0} ms as they come, and {:.0} ms after that",
        ms(alone),
        ms(first),
        ms(later)
    );
    Ok(())
}

fn ask(daemon: &Daemon, path: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(&daemon.metrics_address)?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    Ok(stream)
}

/// Each group has an offset in every partition, and is behind in up to the first hundred.
async fn fill(daemon: &Daemon, groups: usize, partitions: usize) -> Result<()> {
    let partitions = partitions as i32;
    let mut connection = session::connect(&daemon.address).await?;
    session::create(&mut connection, TOPIC, partitions, &[]).await?;
    let batch = session::batch(&[None], 100);
    session::produce(&mut connection, TOPIC, 0..partitions.min(100), &batch).await?;
    connection.call(&FindCoordinatorRequest::default()).await?;
    let commit_from = async |first: usize| {
        let mut connection = session::connect(&daemon.address).await?;
        for number in (first..groups).step_by(COMMITTERS) {
            for from in (0..partitions).step_by(5000) {
                let indexes = from..partitions.min(from + 5000);
                let offsets = indexes.map(|index| PartitionCommit { index, ..Default::default() });
                let topics =
                    vec![TopicCommit { name: TOPIC.into(), partitions: offsets.collect() }];
                let group = format!("application-{number}");
                connection
                    .call(&OffsetCommitRequest { group, topics, ..Default::default() })
                    .await?;
            }
        }
        Result::Ok(())
    };
    futures_util::future::try_join_all((0..COMMITTERS).map(commit_from)).await.map(drop)
}

/// Checks that no offset and no partition is missing. Returns the page's series and its bytes.
fn check(compressed: &[u8], groups: usize, partitions: usize) -> Result<(usize, usize)> {
    let expected = [
        ("sapwood_consumergroup_lag_seconds{", groups * partitions),
        ("kafka_consumergroup_current_offset{", groups * partitions),
        ("kafka_topic_partition_oldest_offset{topic=\"t\"", partitions),
    ];
    let mut found = [0; 3];
    let mut series = 0;
    let mut bytes = 0;
    for line in BufReader::new(GzDecoder::new(compressed)).lines() {
        let line = line?;
        series += usize::from(!line.starts_with('#'));
        bytes += line.len() + 1;
        for (count, (prefix, _)) in found.iter_mut().zip(expected) {
            *count += usize::from(line.starts_with(prefix));
        }
    }
    if found != expected.map(|(_, count)| count) {
        return Err(format!("the page has {found:?} series of {expected:?}").into());
    }
    Ok((series, bytes))
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
