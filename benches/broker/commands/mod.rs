//! The commands, timed as a user runs them, from the start of a shell's line to its end.

mod growth;
mod jobs;
mod listings;
mod records;

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::daemon::{BINARY, Daemon};
use crate::{Result, TURNS};

pub fn run(scratch: &Path, is_named: &dyn Fn(&str) -> bool) -> Result<()> {
    let is_quick = is_named("quick");
    let turns = if is_quick { 1 } else { TURNS };
    let is_any_named = ["records", "listings", "jobs"].into_iter().any(is_named);
    let is_wanted = |name| is_named(name) || !is_any_named;
    if is_wanted("records") {
        records::run(scratch, is_named)?;
    }
    if is_wanted("listings") {
        listings::run(scratch, turns, is_quick)?;
    }
    if is_wanted("jobs") {
        jobs::run(scratch, is_quick)?;
    }
    Ok(())
}

/// Runs a line of Bash in the daemon's directory, and gives the seconds that it took. `$sapwood` is
/// the binary, `$broker` the daemon's address and `$metrics` its HTTP address.
fn time(daemon: &Daemon, line: &str) -> Result<f64> {
    let mut shell = Command::new("bash");
    shell.args(["-o", "pipefail", "-c", line]).current_dir(daemon.dir());
    shell.envs([
        ("sapwood", BINARY),
        ("broker", &daemon.address),
        ("metrics", &daemon.metrics_address),
    ]);
    let started = Instant::now();
    let output = shell.stdin(Stdio::null()).output()?;
    let seconds = started.elapsed().as_secs_f64();
    if !output.status.success() {
        return Err(format!("{line}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(seconds)
}
