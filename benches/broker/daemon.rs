//! The release binary, with its default settings, in a new directory.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::Result;

pub struct Daemon {
    child: Child,
    pub address: String,
    /// From the start of the process until it serves.
    pub start_up: Duration,
    _dir: TempDir,
}

impl Daemon {
    pub fn start(scratch: &Path) -> Result<Self> {
        let (dir, started) = (TempDir::new_in(scratch)?, Instant::now());
        let mut child = Command::new(env!("CARGO_BIN_EXE_sapwood"))
            .args(["serve", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"])
            .current_dir(&dir)
            .stderr(Stdio::piped())
            .spawn()?;
        let mut log = BufReader::new(child.stderr.take().ok_or("no stderr")?).lines();
        let mut daemon =
            Self { child, address: String::new(), start_up: Duration::ZERO, _dir: dir };
        while daemon.address.is_empty() {
            let line = log.next().ok_or("the daemon did not start")??;
            match line.split(' ').find(|word| word.starts_with("127.0.0.1:")) {
                Some(address) => daemon.address = address.into(),
                None => eprintln!("{line}"),
            }
        }
        daemon.start_up = started.elapsed();
        std::thread::spawn(|| log.map_while(|line| line.ok()).for_each(|line| eprintln!("{line}")));
        Ok(daemon)
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
