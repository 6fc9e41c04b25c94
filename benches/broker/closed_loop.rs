//! Clients that each wait for one answer before they ask again.

use std::cell::RefCell;
use std::time::Instant;

use futures_util::future::try_join_all;
use hdrhistogram::Histogram;

use crate::{Result, median, range};

pub struct Rate {
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

/// Has each of `clients` repeat `step` for as long as `goes_on` is true of it.
pub async fn run<C>(
    clients: impl Iterator<Item = C>,
    goes_on: impl Fn(&C) -> bool,
    step: impl AsyncFn(&mut C) -> Result<()>,
) -> Result<Rate> {
    let micros = RefCell::new(Histogram::<u64>::new(3)?);
    let started = Instant::now();
    let repeat = async |mut client: C| {
        while goes_on(&client) {
            let began = Instant::now();
            step(&mut client).await?;
            micros.borrow_mut().record(began.elapsed().as_micros() as u64)?;
        }
        Result::Ok(())
    };
    try_join_all(clients.map(repeat)).await?;
    let micros = micros.into_inner();
    Ok(Rate {
        per_second: micros.len() as f64 / started.elapsed().as_secs_f64(),
        p50_ms: micros.value_at_quantile(0.5) as f64 / 1e3,
        p99_ms: micros.value_at_quantile(0.99) as f64 / 1e3,
    })
}

/// Prints a row for each broker, from its turns. The first broker is Kafka, which the others are
/// compared with.
pub fn print(title: &str, brokers: &[(&str, Vec<Rate>)]) {
    println!(
        "{title:<20}{:>10}{:>16}{:>10}{:>9}{:>9}",
        "a second", "range", "of Kafka", "p50 ms", "p99 ms"
    );
    for (name, turns) in brokers {
        let rates = || turns.iter().map(|turn| turn.per_second);
        let share = median(rates().zip(&brokers[0].1).map(|(rate, kafka)| rate / kafka.per_second));
        let rate = median(rates());
        let range = range(rates(), 0);
        let p50 = median(turns.iter().map(|turn| turn.p50_ms));
        let p99 = median(turns.iter().map(|turn| turn.p99_ms));
        println!("{name:<20}{rate:>10.0}{range:>16}{share:>10.2}{p50:>9.2}{p99:>9.2}");
    }
}
