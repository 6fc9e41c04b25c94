//! Drives a real daemon over loopback TCP, beside `fio` on the same disk and beside Kafka.
//!
//! `cargo bench -- [PART]... [SECONDS] [quick]` picks the parts, and how long a turn runs. `quick`
//! cuts those beside a peer down to a check that they work. `docs/performance.md` has
//! the rest. The disk's speed drifts, so cases take turns, and each figure is a median.

mod applications;
mod closed_loop;
mod commands;
mod daemon;
mod fio;
mod groups;
mod idle;
mod java;
mod kafka;
mod limits;
mod maintenance;
mod partitions;
mod process;
mod scrape;
mod session;
mod steady;
mod tls;
mod transactions;
mod transfer;
mod usage;
mod versus;

use std::path::Path;
use std::time::Duration;

/// The system's allocator would map and fault in a new buffer for each large response.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How many times each case is measured on each broker.
const TURNS: usize = 5;
/// How long anything is waited for. It only keeps a hang from lasting for ever.
const TIMEOUT: Duration = Duration::from_secs(300);

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn extremes(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, 0.0), |(least, most), value| (value.min(least), value.max(most)))
}

fn range(values: impl Iterator<Item = f64>, decimals: usize) -> String {
    let (least, most) = extremes(values);
    format!("{least:.decimals$}-{most:.decimals$}")
}

fn print_spread<const N: usize>(names: [&str; N], turns: &[[f64; N]]) {
    println!("{:<26}{:>10}{:>10}{:>10}", "", "median", "least", "most");
    for (index, name) in names.iter().enumerate() {
        let values = || turns.iter().map(|turn| turn[index]);
        let (least, most) = extremes(values());
        println!("{name:<26}{:>10.2}{least:>10.2}{most:>10.2}", median(values()));
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let turn = Duration::from_secs_f64(
        arguments.iter().find_map(|argument| argument.parse().ok()).unwrap_or(3.0),
    );
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let is_named = |name: &str| arguments.iter().any(|argument| argument == name);
    let (scale, size) = if is_named("quick") {
        (groups::Scale::QUICK, versus::Scale::QUICK)
    } else {
        (groups::Scale::FULL, versus::Scale::full(turn))
    };
    let parts: [(&str, &dyn Fn() -> Result<()>); 11] = [
        ("versus", &|| versus::run(scratch, size, &is_named)),
        ("scaling", &|| versus::run_scaling(scratch, size)),
        ("idle", &|| idle::run(scratch)),
        ("maintenance", &|| maintenance::run(scratch, turn)),
        ("partitions", &|| partitions::run(scratch)),
        ("groups", &|| groups::run(scratch, turn, scale)),
        ("transactions", &|| transactions::run(scratch, turn, scale)),
        ("transfer", &|| transfer::run(scratch, is_named("quick"))),
        ("commands", &|| commands::run(scratch, &is_named)),
        ("limits", &|| limits::run(scratch, &is_named)),
        ("scrape", &|| scrape::run(scratch, turn)),
    ];
    let none_named = !parts.iter().any(|(name, _)| is_named(name));
    for (name, run) in parts.into_iter().filter(|(name, _)| none_named || is_named(name)) {
        println!("\n{name}\n");
        run()?;
    }
    Ok(())
}
