//! Drives a real daemon over loopback TCP, beside `fio` on the same disk and beside Kafka.
//!
//! `cargo bench -- [throughput] [maintenance] [partitions] [groups] [scrape] [SECONDS] [quick]`
//! picks the parts, and how long a turn runs. `quick` cuts `groups` down to a check that it works.
//! The disk's speed drifts, so cases take turns, and each figure is a median.

mod daemon;
mod fio;
mod groups;
mod kafka;
mod load;
mod maintenance;
mod partitions;
mod scrape;
mod session;
mod steady;
mod throughput;
mod usage;

use std::path::Path;
use std::time::Duration;

use hdrhistogram::Histogram;

const TURNS: usize = 5;
/// Only a bound on hangs.
const PATIENCE: Duration = Duration::from_secs(120);

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// One turn's figures.
#[derive(Clone, Copy)]
struct Measured {
    megabytes_per_second: f64,
    p50_ms: f64,
    p99_ms: f64,
}

impl Measured {
    fn new(bytes: u64, elapsed: Duration, micros: &Histogram<u64>) -> Self {
        Self {
            megabytes_per_second: bytes as f64 / 1e6 / elapsed.as_secs_f64(),
            p50_ms: micros.value_at_quantile(0.5) as f64 / 1e3,
            p99_ms: micros.value_at_quantile(0.99) as f64 / 1e3,
        }
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn extremes(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, 0.0), |(least, most), it| (it.min(least), it.max(most)))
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
    let turn =
        Duration::from_secs_f64(arguments.iter().find_map(|it| it.parse().ok()).unwrap_or(3.0));
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let is_named = |name| arguments.iter().any(|argument| argument == name);
    let scale = if is_named("quick") { groups::Scale::QUICK } else { groups::Scale::FULL };
    let parts: [(&str, &dyn Fn() -> Result<()>); 5] = [
        ("throughput", &|| throughput::run(scratch, turn)),
        ("maintenance", &|| maintenance::run(scratch, turn)),
        ("partitions", &|| partitions::run(scratch)),
        ("groups", &|| groups::run(scratch, turn, scale)),
        ("scrape", &|| scrape::run(scratch, turn)),
    ];
    let none_named = !parts.iter().any(|(name, _)| is_named(*name));
    for (name, run) in parts.into_iter().filter(|(name, _)| none_named || is_named(*name)) {
        println!("\n{name}\n");
        run()?;
    }
    Ok(())
}
