//! The commands that list things, on brokers that have ten and a hundred times as many of each.

use std::fs;
use std::path::Path;

use super::{growth, time};
use crate::{Result, applications, median};

/// Each prints at least a line for each application.
const LINES: [&str; 11] = [
    "kcat -b $broker -L",
    "$sapwood topic list --bootstrap $broker",
    "$sapwood topic describe wide --bootstrap $broker",
    "$sapwood group list --bootstrap $broker",
    "$sapwood group describe wide --bootstrap $broker",
    "$sapwood user list --bootstrap $broker",
    "$sapwood acl list --bootstrap $broker",
    "$sapwood quota list --bootstrap $broker",
    "$sapwood config list --bootstrap $broker",
    "$sapwood transaction list --bootstrap $broker",
    "$sapwood top --once --interval 100ms --rows 100000 --url http://$metrics",
];

pub fn run(scratch: &Path, turns: usize, is_quick: bool) -> Result<()> {
    growth::print(&LINES, is_quick, |count| measure(scratch, count, turns))
}

/// The median seconds of each of `LINES`, on a broker with `count` of everything.
fn measure(scratch: &Path, count: usize, turns: usize) -> Result<Vec<f64>> {
    let daemon = applications::start(scratch, count)?;
    let measure_line = |line: &&str| {
        let times = (0..turns).map(|_| time(&daemon, &format!("{line} > output")));
        let seconds = median(times.collect::<Result<Vec<_>>>()?.into_iter());
        if fs::read_to_string(daemon.dir().join("output"))?.lines().count() < count {
            return Err(format!("{line} has listed fewer than {count}").into());
        }
        Ok(seconds)
    };
    LINES.iter().map(measure_line).collect()
}
