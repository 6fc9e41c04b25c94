//! The commands that change, copy or check things, on brokers that have ten and a hundred times as
//! many of each.

use std::path::Path;

use super::{growth, time};
use crate::{Result, applications, median};

/// They run in this order, and leave the broker as they found it.
const LINES: [&str; 25] = [
    "$sapwood topic create new --bootstrap $broker --partitions 6",
    "$sapwood topic alter new --bootstrap $broker --config retention.ms=1000",
    "$sapwood config describe --bootstrap $broker --topic new",
    "$sapwood topic delete new --bootstrap $broker",
    "$sapwood group reset wide --bootstrap $broker --to-earliest --execute",
    "$sapwood user add new --bootstrap $broker --password-stdin <<< long-enough",
    "$sapwood user delete new --bootstrap $broker",
    "$sapwood acl add --bootstrap $broker --allow-principal User:new --producer --topic new",
    "$sapwood acl delete --bootstrap $broker --allow-principal User:new --producer --topic new",
    "$sapwood quota set --bootstrap $broker --user new --producer-byte-rate 6MB/s",
    "$sapwood quota describe --bootstrap $broker --user new",
    "$sapwood quota delete --bootstrap $broker --user new",
    "$sapwood transaction describe application-0 --bootstrap $broker",
    "$sapwood transaction producers --bootstrap $broker --topic wide",
    "$sapwood transaction find-hanging --bootstrap $broker",
    "$sapwood retention status --bootstrap $broker",
    "$sapwood consume wide --bootstrap $broker --from-beginning --exit-at-end",
    "$sapwood advise --url http://$metrics",
    "$sapwood backup --data-dir data copies/backup",
    "$sapwood restore --data-dir copies/data copies/backup",
    "$sapwood verify --data-dir copies/data",
    "$sapwood repair --data-dir copies/data",
    "$sapwood doctor --data-dir copies/data --no-unit --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0",
    "$sapwood export --data-dir copies/data --print-topics",
    "$sapwood inspect copies/data/wide-0",
];
/// A backup of the largest broker takes many seconds.
const TURNS: usize = 3;

pub fn run(scratch: &Path, is_quick: bool) -> Result<()> {
    let turns = if is_quick { 1 } else { TURNS };
    growth::print(&LINES, is_quick, |count| measure(scratch, count, turns))
}

/// The median seconds of each of `LINES`, on a broker with `count` of everything.
fn measure(scratch: &Path, count: usize, turns: usize) -> Result<Vec<f64>> {
    let daemon = applications::start(scratch, count)?;
    let take_turn = |_| -> Result<Vec<f64>> {
        time(&daemon, "rm -rf copies && mkdir copies && sync -f .")?;
        LINES.iter().map(|line| time(&daemon, &format!("{line} > output"))).collect()
    };
    let turns = (0..turns).map(take_turn).collect::<Result<Vec<_>>>()?;
    Ok((0..LINES.len()).map(|row| median(turns.iter().map(|turn| turn[row]))).collect())
}
