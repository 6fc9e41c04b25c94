//! Each family of requests, at the usual size and at ten times it.
//!
//! A *script* makes some things, uses them and removes them, and each of its requests is timed. It
//! runs for one thing, which should cost the same on any broker, and for as many things at once as
//! the broker has applications.

mod groups;
mod partitions;
mod security;
mod timer;
mod topics;
mod transactions;

use self::timer::{Timer, Timings};
use super::case::{Case, Setup};
use crate::daemon::Daemon;
use crate::{Result, applications, median, session};

pub const CASES: &[Case] = &[("requests", run)];

const USUAL_COUNT: usize = 1000;
const TURNS_OF_ONE: usize = 21;
const TURNS_OF_ALL: usize = 3;

fn run(setup: &Setup<'_>) -> Result<()> {
    let usual = setup.size(USUAL_COUNT);
    let large = 10 * usual;
    let [one_of_usual, all_of_usual] = measure(setup, usual)?;
    let [one_of_large, all_of_large] = measure(setup, large)?;
    println!(
        "| Request | One among {usual}, ms | Among {large} | Growth | {usual} at once, ms | {large} | Growth |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (row, (name, _)) in one_of_usual.iter().enumerate() {
        let cells = |usual: &Timings, large: &Timings| {
            let [usual, large] = [usual, large].map(|timings| timings[row].1 * 1e3);
            format!("{usual:.2} | {large:.2} | {:.1}", large / usual)
        };
        let one = cells(&one_of_usual, &one_of_large);
        println!("| {name} | {one} | {} |", cells(&all_of_usual, &all_of_large));
    }
    Ok(())
}

/// The timings for one thing and for `count` things, on a broker with `count` applications.
fn measure(setup: &Setup<'_>, count: usize) -> Result<[Timings; 2]> {
    let daemon = applications::start(setup.scratch, count)?;
    let runtime = session::runtime()?;
    let medians = |size, turns| -> Result<Timings> {
        let turns = if setup.is_quick { 1 } else { turns };
        let take_turn = |turn| runtime.block_on(run_scripts(&daemon, size, turn));
        let turns = (0..turns).map(take_turn).collect::<Result<Vec<_>>>()?;
        let of_row =
            |row: usize| (turns[0][row].0.clone(), median(turns.iter().map(|turn| turn[row].1)));
        Ok((0..turns[0].len()).map(of_row).collect())
    };
    Ok([medians(1, TURNS_OF_ONE)?, medians(count, TURNS_OF_ALL)?])
}

async fn run_scripts(daemon: &Daemon, size: usize, turn: usize) -> Result<Timings> {
    let timer = &mut Timer::new(session::connect(&daemon.address).await?);
    let name = format!("script-{size}-{turn}");
    let names = Vec::from_iter((0..size).map(|number| format!("{name}-{number}")));
    security::run(timer, &names).await?;
    groups::run_classic(timer, &name, &names).await?;

    let id = session::create(&mut timer.connection, &name, size as i32, &[]).await?;
    let topic = partitions::Topic { name, id, partitions: size as i32 };
    partitions::fill(timer, &topic).await?;
    partitions::run(timer, &topic).await?;
    groups::run_offsets(timer, &topic, &names).await?;
    groups::run_consumer(timer, &topic).await?;
    transactions::run(timer, &topic).await?;
    session::delete(&daemon.address, id).await?;
    daemon.await_deletions()?;

    topics::run(timer, &names).await?;
    daemon.await_deletions()?;
    Ok(timer.take_timings())
}
