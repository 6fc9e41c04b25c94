//! What a scrape of a large broker costs, and what it does to a steady producer's latency.

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use flate2::read::GzDecoder;
use sapwood::unstable::messages::committed_offsets::*;
use sapwood::unstable::messages::find_coordinator::FindCoordinatorRequest;

use crate::daemon::Daemon;
use crate::{Result, TURNS, partitions, print_spread, session, steady};

/// Fifteen times as often as the shipped Prometheus settings have it.
const SCRAPE_EVERY: Duration = Duration::from_secs(1);

pub fn run(scratch: &Path, turn: Duration) -> Result<()> {
    let daemon = Daemon::start(scratch, &[])?;
    session::runtime()?.block_on(fill(&daemon))?;
    std::thread::sleep(partitions::SETTLE);
    let compressed = daemon.scrape("gzip")?;
    let mut page = String::new();
    GzDecoder::new(&compressed[..]).read_to_string(&mut page)?;
    if page.matches("\nsapwood_consumergroup_lag_seconds{").count() != partitions::COUNT as usize {
        return Err("the page lacks some of the group's series".into());
    }
    let series = page.lines().filter(|line| !line.starts_with('#')).count();
    let [plain, compressed] = [page.len(), compressed.len()].map(|bytes| bytes as f64 / 1e6);
    println!("{series} series, {plain:.1} MB, or {compressed:.1} MB compressed");

    // The first turn warms up.
    let turns = (0..=TURNS).map(|_| measure(&daemon, turn)).collect::<Result<Vec<_>>>()?;
    print_spread(
        ["slowest scrape, s", "p99 ms, unscraped", "p99 ms, scraped", "ratio"],
        &turns[1..],
    );
    Ok(())
}

async fn fill(daemon: &Daemon) -> Result<()> {
    let mut connection = session::connect(&daemon.address).await?;
    steady::create_topic(&mut connection).await?;
    session::create(&mut connection, partitions::TOPIC, partitions::COUNT, &[]).await?;
    partitions::write_to_each(&mut connection).await?;

    // The group is behind on every partition, so that each needs its age looked up.
    connection.call(&FindCoordinatorRequest::default()).await?;
    let at_start =
        (0..partitions::COUNT).map(|index| PartitionCommit { index, ..Default::default() });
    let topics =
        vec![TopicCommit { name: partitions::TOPIC.into(), partitions: at_start.collect() }];
    connection
        .call(&OffsetCommitRequest { group: "readers".into(), topics, ..Default::default() })
        .await?;
    Ok(())
}

fn measure(daemon: &Daemon, turn: Duration) -> Result<[f64; 4]> {
    let (unscraped, _) = steady::beside(daemon, || steady::idle(turn))?;
    let mut slowest = Duration::ZERO;
    let (scraped, _) = steady::beside(daemon, || {
        for _ in 0..turn.div_duration_f64(SCRAPE_EVERY).ceil() as u32 {
            let began = Instant::now();
            daemon.scrape("gzip")?;
            slowest = slowest.max(began.elapsed());
            std::thread::sleep(SCRAPE_EVERY.saturating_sub(began.elapsed()));
        }
        Ok(())
    })?;
    Ok([slowest.as_secs_f64(), unscraped, scraped, scraped / unscraped])
}
