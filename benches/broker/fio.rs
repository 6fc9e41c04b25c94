//! What the disk can do with no broker in the way.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::Result;

/// The MB/s of direct writes to a new, preallocated file, which is synced at the end.
pub fn sequential(scratch: &Path, turn: Duration) -> Result<f64> {
    run(scratch, turn, "bw_bytes", &["--bs=1M", "--iodepth=8", "--size=16G", "--end_fsync=1"])
}

/// The median latency of a synced 4 KiB write, in ms. It is the least that a commit can cost.
pub fn synced(scratch: &Path, turn: Duration) -> Result<f64> {
    let options = ["--bs=4k", "--sync=dsync", "--size=8M", "--overwrite=1", "--time_based"];
    run(scratch, turn, "clat_ns/percentile/50.000000", &options)
}

/// Runs fio, and returns a `field` of its report, divided by a million.
fn run(scratch: &Path, turn: Duration, field: &str, options: &[&str]) -> Result<f64> {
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
    let value = report.pointer(&format!("/jobs/0/write/{field}"));
    Ok(value.and_then(serde_json::Value::as_f64).ok_or(format!("fio's report lacks {field}"))?
        / 1e6)
}
