//! `import` and `backup`, beside `cp` and `sync` of the same directory.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

use crate::daemon::{BINARY, Daemon};
use crate::kafka::Kafka;
use crate::process::Process;
use crate::versus::sync_filesystem;
use crate::{Result, TURNS, median, range, session};

const RECORD_BYTES: usize = 1024;
const PARTITIONS_PER_REQUEST: i32 = 8;

struct Shape {
    name: &'static str,
    partitions: i32,
    records_per_batch: usize,
    bytes: usize,
}

const SHAPES: [Shape; 2] = [
    Shape { name: "8 partitions", partitions: 8, records_per_batch: 64, bytes: 2 << 30 },
    Shape { name: "1,000 partitions", partitions: 1000, records_per_batch: 4, bytes: 1 << 30 },
];

pub fn run(scratch: &Path, is_quick: bool) -> Result<()> {
    let turns = if is_quick { 1 } else { TURNS };
    println!(
        "| Case | sapwood, MB/s | `cp` and `sync` | Ratio | Range | Peak MiB |\n|---|---|---|---|---|---|"
    );
    for shape in &SHAPES[..if is_quick { 1 } else { 2 }] {
        let shape = &Shape { bytes: if is_quick { 16 << 20 } else { shape.bytes }, ..*shape };
        let compare = |case: &str, from: &Path, is_cached, command: &dyn Fn(&Path) -> Command| {
            compare(
                (&format!("{case}, {}", shape.name), turns),
                (scratch, from, is_cached),
                command,
            )
        };
        let mut kafka = Kafka::start(scratch, &[])?;
        fill(&kafka.address, shape)?;
        kafka.stop()?;
        let from = kafka.dir().join("data");
        let import = |to: &Path, flags: &[&str]| {
            let mut command = Command::new(BINARY);
            command.arg("import").arg(&from).arg("--data-dir").arg(to).args(flags);
            command
        };
        compare("import", &from, false, &|to| import(to, &[]))?;
        compare("import from the page cache", &from, true, &|to| import(to, &[]))?;
        if shape.partitions < 1000 {
            compare("import with links", &from, false, &|to| import(to, &["--link", "hard"]))?;
        }
        drop(kafka);

        let daemon = Daemon::start(
            scratch,
            &["sapwood.disk.ballast.bytes=0", "sapwood.journal.bytes=1048576"],
        )?;
        fill(&daemon.address, shape)?;
        let from = daemon.dir().join("data");
        compare("backup", &from, false, &|to| {
            let mut command = Command::new(BINARY);
            command.arg("backup").arg(to).arg("--data-dir").arg(&from);
            command
        })?;
    }
    Ok(())
}

fn fill(address: &str, shape: &Shape) -> Result<()> {
    session::runtime()?.block_on(async {
        let mut connection = session::connect(address).await?;
        session::create(&mut connection, "t", shape.partitions, &[("segment.bytes", "33554432")])
            .await?;
        session::ends(&mut connection, "t", shape.partitions).await?;
        let batch = session::batch(&vec![None; shape.records_per_batch], RECORD_BYTES);
        let firsts = (0..shape.partitions).step_by(PARTITIONS_PER_REQUEST as usize).cycle();
        for first in firsts.take(shape.bytes / batch.len() / PARTITIONS_PER_REQUEST as usize) {
            session::produce(&mut connection, "t", first..first + PARTITIONS_PER_REQUEST, &batch)
                .await?;
        }
        Ok(())
    })
}

fn compare(
    (case, turns): (&str, usize),
    (scratch, from, is_cached): (&Path, &Path, bool),
    ours: &dyn Fn(&Path) -> Command,
) -> Result<()> {
    let cp = |to: &Path| {
        let mut command = Command::new("sh");
        command.args(["-c", r#"cp -r --reflink=never "$0" "$1" && sync -f "$1""#]).args([from, to]);
        command
    };
    let take_turn = |command: &dyn Fn(&Path) -> Command| -> Result<(f64, u64)> {
        let target = TempDir::new_in(scratch)?;
        sync_filesystem(scratch)?;
        let bytes = prepare_cache(from, is_cached)?;
        let (elapsed, peak) = time(command(&target.path().join("copy")))?;
        Ok((bytes as f64 / 1e6 / elapsed.as_secs_f64(), peak))
    };
    let turns = (0..turns)
        .map(|_| Ok((take_turn(ours)?, take_turn(&cp)?.0)))
        .collect::<Result<Vec<_>>>()?;
    let ratios = || turns.iter().map(|((ours, _), cp)| ours / cp);
    println!(
        "| {case} | {:.0} | {:.0} | {:.2} | {} | {} |",
        median(turns.iter().map(|((ours, _), _)| *ours)),
        median(turns.iter().map(|(_, cp)| *cp)),
        median(ratios()),
        range(ratios(), 2),
        turns.iter().map(|((_, peak), _)| peak >> 20).max().unwrap_or(0),
    );
    Ok(())
}

/// Puts every file in the page cache, or takes it out. Gives their size.
fn prepare_cache(dir: &Path, is_cached: bool) -> Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            // The last backup's hard links may be being deleted.
            bytes += if entry.file_name() == ".sapwood" {
                0
            } else {
                prepare_cache(&entry.path(), is_cached)?
            };
            continue;
        }
        let mut file = File::open(entry.path())?;
        if is_cached {
            std::io::copy(&mut file, &mut std::io::sink()).map(drop)?
        } else {
            fadvise(&file, 0, None, Advice::DontNeed)?
        }
        bytes += file.metadata()?.len();
    }
    if let Ok(trash) = fs::read_dir(dir.join(".sapwood/trash"))
        && trash.count() > 0
    {
        std::thread::sleep(Duration::from_millis(100));
        return prepare_cache(dir, is_cached);
    }
    Ok(bytes)
}

/// Runs a command, and returns how long it took and its peak resident memory.
fn time(mut command: Command) -> Result<(Duration, u64)> {
    let started = Instant::now();
    let mut peak = 0;
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    while child.try_wait()?.is_none() {
        peak = Process(child.id()).status_bytes("VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(5));
    }
    let elapsed = started.elapsed();
    let output = child.wait_with_output()?;
    if output.status.success() {
        Ok((elapsed, peak))
    } else {
        Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into())
    }
}
