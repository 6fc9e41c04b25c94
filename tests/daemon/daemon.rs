//! Runs `sapwood` on free loopback ports, in a directory of its own.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use tempfile::TempDir;

use crate::client::Client;

pub const TIMEOUT: Duration = Duration::from_secs(60);

/// A test's own temporary directory, in which its daemons and commands run.
pub struct Home(TempDir);

pub struct Daemon {
    child: Child,
    stderr: BufReader<ChildStderr>,
    /// What it logged before it was ready.
    pub start_up_log: String,
    pub address: SocketAddr,
    pub metrics_address: SocketAddr,
}

/// The binary, with no `SAPWOOD_*` variable of the caller's.
pub fn sapwood(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sapwood"));
    command.env_clear().args(arguments).stdin(Stdio::null());
    command
}

/// The exit code, stdout and stderr.
pub fn outcome(output: std::io::Result<Output>) -> (i32, String, String) {
    let Output { status, stdout, stderr } = output.unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Home {
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(path)
    }

    /// `sapwood serve`, which keeps its data in `data` unless `arguments` say otherwise.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = sapwood(&["serve", "--metrics-listen", "127.0.0.1:0"]);
        if !arguments.contains(&"--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        command.args(arguments).current_dir(self.0.path());
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Daemon {
        Daemon::start(self.command(arguments))
    }

    /// The names in a directory that end in `suffix`, in order.
    pub fn names(&self, dir: &str, suffix: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(dir)).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name.ends_with(suffix)).collect();
        names.sort();
        names
    }
}

impl Daemon {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut log = String::new();
        while !log.contains("http://") {
            if stderr.read_line(&mut log).unwrap() == 0 {
                panic!("the daemon ended with {}:\n{log}", child.wait().unwrap());
            }
        }
        let between = |before, after| {
            let (_, rest) = log.rsplit_once(before).unwrap();
            rest.split_once(after).unwrap().0.parse().unwrap()
        };
        let address = between("\" on ", " ");
        let metrics_address = between("http://", "/");
        Self { child, stderr, start_up_log: log, address, metrics_address }
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address)
    }

    /// Runs `session` on a connection, and then kills the daemon.
    pub fn client_with<T>(self, session: impl FnOnce(&mut Client) -> T) -> T {
        session(&mut self.client())
    }

    /// Sends SIGTERM, insists on a clean exit, and gives the rest of the log.
    pub fn stop(mut self) -> String {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        let mut log = String::new();
        self.stderr.read_to_string(&mut log).unwrap();
        assert!(self.child.wait().unwrap().success(), "{log}");
        log
    }

    /// Sets the daemon's soft limit on descriptors, and returns the former one.
    pub fn limit_descriptors(&self, current: Option<u64>) -> Option<u64> {
        let limit = Rlimit { current, ..getrlimit(Resource::Nofile) };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Nofile, limit).unwrap().current
    }

    /// Gets a page from the metrics listener, and returns the status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let (head, body) = self.exchange(path, "");
        (head[9..12].parse().unwrap(), String::from_utf8(body).unwrap())
    }

    /// Like `get`, with more headers. Returns the head and the body.
    pub fn exchange(&self, path: &str, headers: &str) -> (String, Vec<u8>) {
        let mut stream = TcpStream::connect(self.metrics_address).unwrap();
        let mut head = Vec::new();
        write!(stream, "GET {path} HTTP/1.0\r\nHost: localhost\r\n{headers}\r\n").unwrap();
        stream.read_to_end(&mut head).unwrap();
        let body =
            head.split_off(head.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
        (String::from_utf8(head).unwrap(), body)
    }

    /// The value of a series, given as it stands on the page.
    pub fn metric(&self, series: &str) -> f64 {
        let (_, page) = self.get("/metrics");
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in:\n{page}")).parse().unwrap()
    }
}

/// Dropping it is `kill -9`.
impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
