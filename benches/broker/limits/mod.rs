//! The broker under far more load and state than is usual. Name a case to run only that one.

mod case;
mod catalog;
mod codecs;
mod compaction;
mod connections;
mod coordinators;
mod families;
mod idle_partitions;
mod overload;
mod producers;
mod replay;
mod scrapers;

use std::path::Path;

use self::case::{Case, Setup};
use crate::Result;

const CASES: &[&[Case]] = &[
    overload::CASES,
    codecs::CASES,
    replay::CASES,
    producers::CASES,
    idle_partitions::CASES,
    coordinators::CASES,
    compaction::CASES,
    catalog::CASES,
    scrapers::CASES,
    connections::CASES,
    families::CASES,
];

pub fn run(scratch: &Path, is_named: &dyn Fn(&str) -> bool) -> Result<()> {
    let setup = Setup { scratch, is_quick: is_named("quick") };
    let cases = CASES.concat();
    let is_any_named = cases.iter().any(|(name, _)| is_named(name));
    for (name, run) in cases.into_iter().filter(|(name, _)| !is_any_named || is_named(name)) {
        println!("\n{name}\n");
        run(&setup)?;
    }
    Ok(())
}
