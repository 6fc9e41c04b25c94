//! Whether sapwood's cost grows faster than its work: CPU for each GB, with ten times as much of
//! one thing.

use std::path::Path;

use super::Scale;
use super::testbed::{Meter, Placement, SAPWOOD_MEMORY, SETTINGS, sync_filesystem};
use super::topic::{BULK, KEYED, Workload};
use super::writers::Writers;
use crate::daemon::Daemon;
use crate::{Result, median, range};

const USUAL: Side =
    Side { shards: 1, workload: Workload { partitions: 200, ..KEYED }, stored_bytes: 0 };
const GIGABYTE: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
struct Side {
    shards: usize,
    workload: Workload,
    stored_bytes: u64,
}

pub async fn run(scratch: &Path, scale: Scale) -> Result<()> {
    let with = |workload| Side { workload, ..USUAL };
    let storing = |stored_bytes| Side { stored_bytes, ..USUAL };
    let pairs = [
        ("200 and 2,000 partitions", [USUAL, with(Workload { partitions: 2000, ..KEYED })]),
        ("50 and 500 connections", [USUAL, with(Workload { connections: 500, ..USUAL.workload })]),
        ("1 and 10 GB stored", [storing(GIGABYTE), storing(10 * GIGABYTE)]),
        ("1 and 2 shards, keyed", [USUAL, Side { shards: 2, ..USUAL }]),
        ("1 and 2 shards, bulk", [with(BULK), Side { shards: 2, ..with(BULK) }]),
    ];
    println!("{:<28}{:>8}{:>8}{:>8}{:>12}", "CPU seconds a GB", "less", "more", "ratio", "range");
    let _load = crate::process::Pinned::to(&Placement::Shared.cpus()?[0])?;
    for (name, [less, more]) in pairs {
        let mut sides = [less.start(scratch, scale).await?, more.start(scratch, scale).await?];
        let mut costs = [Vec::new(), Vec::new()];
        for _ in 0..scale.turns {
            for ((daemon, writers), costs) in sides.iter_mut().zip(&mut costs) {
                sync_filesystem(scratch)?;
                let meter = Meter::start(daemon.process())?;
                let before = writers.records();
                writers.saturate_for(scale.turn).await?;
                let bytes = writers.topic.workload.value_bytes(writers.records() - before);
                costs.push(meter.broker_seconds()? / (bytes as f64 / 1e9));
            }
        }
        let ratios = || costs[1].iter().zip(&costs[0]).map(|(more, less)| more / less);
        let [less, more] = costs.each_ref().map(|turns| median(turns.iter().copied()));
        println!(
            "{name:<28}{less:>8.2}{more:>8.2}{:>8.2}{:>12}",
            median(ratios()),
            range(ratios(), 2)
        );
    }
    Ok(())
}

impl Side {
    async fn start(self, scratch: &Path, scale: Scale) -> Result<(Daemon, Writers)> {
        let shards = format!("sapwood.shards={}", self.shards);
        let daemon = Daemon::start(scratch, &[&SETTINGS[..], &[SAPWOOD_MEMORY, &shards]].concat())?;
        if self.stored_bytes > 0 {
            let workload = Workload { name: "stored", retention_bytes: None, ..BULK };
            let mut filler = Writers::create(&daemon.address, workload).await?;
            filler.write_up_to(self.stored_bytes / scale.divisor as u64).await?;
        }
        let mut writers = Writers::create(&daemon.address, self.workload).await?;
        writers.saturate_for(scale.turn).await?;
        Ok((daemon, writers))
    }
}
