//! Runs the release binary in a new directory, and kills it when dropped.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::process::Process;
use crate::{Result, usage};

pub const BINARY: &str = env!("CARGO_BIN_EXE_sapwood");

pub struct Daemon {
    command: Command,
    child: Child,
    pub address: String,
    pub metrics_address: String,
    /// The time from the start of the process until it served.
    pub start_up: Duration,
    dir: TempDir,
}

impl Daemon {
    /// Each of `settings` is `key=value`.
    pub fn start(scratch: &Path, settings: &[&str]) -> Result<Self> {
        Self::launch(Command::new(BINARY), scratch, settings)
    }

    pub fn with_descriptors(scratch: &Path, limit: u32) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"ulimit -n {limit} && exec "$0" "$@""#), BINARY]);
        Self::launch(shell, scratch, &[])
    }

    pub fn launch(mut command: Command, scratch: &Path, settings: &[&str]) -> Result<Self> {
        let dir = TempDir::new_in(scratch)?;
        command.args(["serve", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]);
        command.args(settings.iter().flat_map(|setting| ["--set", setting]));
        command.current_dir(&dir).stderr(Stdio::piped());
        let started = Instant::now();
        let child = command.spawn()?;
        let (address, metrics_address, start_up) = Default::default();
        let mut daemon = Self { command, child, address, metrics_address, start_up, dir };
        daemon.await_addresses(started)?;
        Ok(daemon)
    }

    /// Restarts the daemon on the same data, with new ports. Returns the time at which the new
    /// process was started.
    pub fn restart(&mut self, signal: Signal) -> Result<Instant> {
        kill_process(Pid::from_child(&self.child), signal)?;
        let status = self.child.wait()?;
        if signal != Signal::KILL && !status.success() {
            return Err(format!("the daemon ended with {status}").into());
        }
        let started = Instant::now();
        self.child = self.command.spawn()?;
        self.await_addresses(started).map(|()| started)
    }

    fn await_addresses(&mut self, started: Instant) -> Result<()> {
        let mut log = BufReader::new(self.child.stderr.take().ok_or("no stderr")?).lines();
        (self.address, self.metrics_address) = loop {
            let line = log.next().ok_or("the daemon did not start")??;
            let addresses = line.split([' ', '/']).filter(|word| word.starts_with("127.0.0.1:"));
            match addresses.collect::<Vec<_>>()[..] {
                [clients, metrics] => break (clients.into(), metrics.into()),
                _ if line.contains(" INFO ") => {}
                _ => eprintln!("{line}"),
            }
        };
        self.start_up = started.elapsed();
        let troubles = log.map_while(|line| line.ok()).filter(|line| !line.contains(" INFO "));
        std::thread::spawn(|| troubles.for_each(|line| eprintln!("{line}")));
        Ok(())
    }

    /// The body of the metrics page.
    pub fn scrape(&self, encoding: &str) -> Result<Vec<u8>> {
        let mut stream = TcpStream::connect(&self.metrics_address)?;
        let mut answer = Vec::new();
        let request = format!("GET /metrics HTTP/1.0\r\nAccept-Encoding: {encoding}\r\n\r\n");
        stream.write_all(request.as_bytes())?;
        stream.read_to_end(&mut answer)?;
        let head = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").ok_or("no answer")?;
        Ok(answer.split_off(head + 4))
    }

    /// The value of a series, named as on the page but without `sapwood_`.
    pub fn metric(&self, series: &str) -> Result<f64> {
        let page = String::from_utf8(self.scrape("identity")?)?;
        let value =
            page.lines().find_map(|line| line.strip_prefix("sapwood_")?.strip_prefix(series));
        Ok(value.ok_or_else(|| format!("no metric {series}"))?.trim().parse()?)
    }

    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Waits until the files of deleted topics are gone. The daemon frees them in the background.
    pub fn await_deletions(&self) -> Result<()> {
        while std::fs::read_dir(self.dir().join("data/.sapwood/trash"))?.next().is_some() {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    pub fn disk_bytes(&self) -> Result<u64> {
        Ok(usage::bytes_under(self.dir(), "")?)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
