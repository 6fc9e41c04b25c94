//! What the disk can do with no broker in the way.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::{Measured, Result};

/// Direct writes to a new, preallocated file, synced at the end.
pub fn sequential(scratch: &Path, turn: Duration) -> Result<Measured> {
    run(scratch, turn, &["--bs=1M", "--iodepth=8", "--size=16G", "--end_fsync=1"])
}

/// The least that a commit can cost.
pub fn synced(scratch: &Path, turn: Duration) -> Result<Measured> {
    run(scratch, turn, &["--bs=4k", "--sync=dsync", "--size=8M", "--overwrite=1", "--time_based"])
}

fn run(scratch: &Path, turn: Duration, options: &[&str]) -> Result<Measured> {
    let dir = tempfile::tempdir_in(scratch)?;
    let output = Command::new("fio")
        .args(["--name=disk", "--rw=write", "--direct=1", "--ioengine=io_uring"])
        .args(["--output-format=json", &format!("--runtime={}ms", turn.as_millis())])
        .args(options)
        .current_dir(&dir)
        .output()
        .map_err(|error| format!("cannot run fio ({error}); install it"))?;
    if !output.status.success() {
        return Err(format!("fio failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let number = |path: &str| {
        let value = report.pointer(&format!("/jobs/0/write/{path}"));
        value.and_then(serde_json::Value::as_f64).ok_or(format!("fio's report lacks {path}"))
    };
    Ok(Measured {
        megabytes_per_second: number("bw_bytes")? / 1e6,
        p50_ms: number("clat_ns/percentile/50.000000")? / 1e6,
        p99_ms: number("clat_ns/percentile/99.000000")? / 1e6,
    })
}
