//! Sapwood, Kafka with its defaults, and Kafka that syncs, under the same loads.

mod cases;
mod plot;
mod readers;
mod results;
mod scaling;
mod schedule;
mod testbed;
mod tools;
mod topic;
mod writers;

use std::path::Path;
use std::time::Duration;

pub use self::testbed::sync_filesystem;
use self::testbed::{Placement, Testbed};
use crate::{Result, TURNS, session};

#[derive(Clone, Copy)]
pub struct Scale {
    turns: usize,
    turn: Duration,
    /// How long each Kafka is loaded before it is measured, for its JIT compiler.
    warm_up: Duration,
    /// Counts of partitions, records and bytes are divided by this.
    divisor: i32,
}

impl Scale {
    pub fn full(turn: Duration) -> Self {
        Self { turns: TURNS, turn, warm_up: Duration::from_secs(60), divisor: 1 }
    }

    /// Shows only that the benchmark works.
    pub const QUICK: Self =
        Self { turns: 1, turn: Duration::from_millis(100), warm_up: Duration::ZERO, divisor: 100 };
}

/// Runs the cases and the placements that are named, or else all.
pub fn run(scratch: &Path, scale: Scale, is_named: &dyn Fn(&str) -> bool) -> Result<()> {
    let is_any_case_named = cases::NAMES.into_iter().any(is_named);
    let is_any_placement_named = Placement::ALL.iter().any(|placement| is_named(placement.name()));
    for placement in Placement::ALL {
        if is_any_placement_named && !is_named(placement.name()) {
            continue;
        }
        let is_chosen = |name: &str| {
            if is_any_case_named { is_named(name) } else { cases::is_usual(name, placement) }
        };
        let (outcome, results) = session::runtime()?.block_on(async {
            let mut testbed = Testbed::start(scratch, placement, scale)?;
            Result::Ok((cases::run(&mut testbed, &is_chosen).await, testbed.results))
        })?;
        let path = scratch.join(format!("versus-{}", placement.name()));
        std::fs::write(path.with_extension("json"), serde_json::to_string_pretty(&results)?)?;
        std::fs::write(path.with_extension("md"), results.table())?;
        plot::draw(&path.with_extension("svg"), &results)?;
        println!("\n{}\nAlso in {}.{{md,json,svg}}", results.table(), path.display());
        outcome?;
    }
    Ok(())
}

pub fn run_scaling(scratch: &Path, scale: Scale) -> Result<()> {
    session::runtime()?.block_on(scaling::run(scratch, scale))
}
