//! `sapwood consume` into a pipe: when it ends, and what it commits.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Stdio};

use kafka_protocol::records::Compression;
use rustix::io::{ioctl_fionbio, ioctl_fionread};
use rustix::process::{Pid, Signal, kill_process};

use crate::client::*;
use crate::daemon::{Daemon, Home, eventually, sapwood};

const IN_GROUP: &[&str] = &["--group", "g"];

/// Dropping it is `kill -9`.
struct Consume(Child);

impl Consume {
    fn start(daemon: &Daemon, flags: &[&str]) -> (Self, BufReader<ChildStdout>) {
        let mut consume = Self::start_into(daemon, flags, Stdio::piped());
        let pipe = BufReader::new(consume.0.stdout.take().unwrap());
        (consume, pipe)
    }

    fn start_into(daemon: &Daemon, flags: &[&str], stdout: impl Into<Stdio>) -> Self {
        let address = daemon.address.to_string();
        let mut command = sapwood(&["consume", "t", "--from-beginning", "--bootstrap", &address]);
        Self(command.args(flags).stdout(stdout).spawn().unwrap())
    }

    fn await_exit(&mut self) -> Option<i32> {
        eventually("consume has exited", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }

    fn await_success(&mut self) {
        assert_eq!(self.await_exit(), Some(0));
    }
}

impl Drop for Consume {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Topic `t` has this many records.
fn filled(home: &Home, records: usize) -> Daemon {
    filled_with(home, records, b"ten bytes")
}

fn filled_with(home: &Home, records: usize, value: &[u8]) -> Daemon {
    let daemon = home.start(&["--set", "group.initial.rebalance.delay.ms=0"]);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    client.find_coordinator();
    client.produce("t", 0, batch(&vec![value; records], None, Compression::None)).unwrap();
    daemon
}

/// As `head` does: it reads ahead, and drops the rest.
fn head(pipe: BufReader<ChildStdout>, lines: usize) {
    assert_eq!(pipe.lines().take(lines).map(Result::unwrap).count(), lines);
}

fn committed(daemon: &Daemon) -> i64 {
    daemon.client().committed("g").unwrap().first().copied().unwrap_or(0)
}

#[test]
fn a_reader_that_leaves_ends_it_and_no_line_that_the_reader_dropped_is_committed() {
    let to_the_end = &["--group", "g", "--exit-at-end"][..];
    for (records, flags, shown) in [
        (100, IN_GROUP, 1),
        (100, to_the_end, 99),
        (30_000, IN_GROUP, 1),
        (30_000, IN_GROUP, 20_000),
    ] {
        let home = Home::new();
        let daemon = filled(&home, records);
        let (mut consume, pipe) = Consume::start(&daemon, flags);
        head(pipe, shown);
        consume.await_success();
        // What a pipe holds, at most, is read again.
        let right = (shown as i64 - 7000).max(1)..=shown as i64;
        let committed = committed(&daemon);
        assert!(right.contains(&committed), "{committed} after {shown} of {records}");
    }
}

#[test]
fn a_reader_that_leaves_while_the_topic_is_quiet_ends_it() {
    let home = Home::new();
    let daemon = filled(&home, 100);
    for flags in [&[], IN_GROUP] {
        let (mut consume, pipe) = Consume::start(&daemon, flags);
        head(pipe, 100);
        consume.await_success();
    }
    assert_eq!(committed(&daemon), 100);
}

#[test]
fn a_reader_that_stays_has_every_line_committed() {
    let home = Home::new();
    let daemon = filled(&home, 30_000);
    let (_consume, mut pipe) = Consume::start(&daemon, IN_GROUP);
    pipe.read_exact(&mut vec![0; 300_000]).unwrap();
    eventually("all is committed", || committed(&daemon) == 30_000);
}

#[test]
fn lines_that_are_still_in_the_pipe_at_a_signal_are_not_committed() {
    let home = Home::new();
    let daemon = filled(&home, 30_000);
    let (mut consume, mut pipe) = Consume::start(&daemon, IN_GROUP);
    pipe.read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&consume.0), Signal::TERM).unwrap();
    consume.await_success();
    assert_eq!(committed(&daemon), 1);
}

#[test]
fn a_signal_leaves_part_of_a_line_only_if_it_is_longer_than_the_pipe_and_then_it_is_a_failure() {
    for (value_bytes, code) in [(25_000, 0), (200_000, 1)] {
        let home = Home::new();
        let daemon = filled_with(&home, 5, &vec![b'x'; value_bytes]);
        let (mut consume, mut pipe) = Consume::start(&daemon, IN_GROUP);
        eventually("the pipe is full", || ioctl_fionread(pipe.get_ref()).unwrap() > 50_000);
        kill_process(Pid::from_child(&consume.0), Signal::TERM).unwrap();
        assert_eq!(consume.await_exit(), Some(code));
        let mut text = String::new();
        pipe.read_to_string(&mut text).unwrap();
        assert_eq!(text.ends_with('\n'), code == 0);
        assert_eq!(committed(&daemon), 0);
    }
}

#[test]
fn a_stdout_that_does_not_block_gets_every_line() {
    let home = Home::new();
    let daemon = filled_with(&home, 3, &vec![b'x'; 300_000]);
    let (mut reader, writer) = std::io::pipe().unwrap();
    ioctl_fionbio(&writer, true).unwrap();
    let mut consume = Consume::start_into(&daemon, &["--group", "g", "--exit-at-end"], writer);
    assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), 900_003);
    consume.await_success();
}

#[test]
fn nothing_is_committed_if_stdout_is_not_open_for_writing() {
    let home = Home::new();
    let daemon = filled(&home, 100);
    let read_only = File::open("/dev/null").unwrap();
    let mut consume = Consume::start_into(&daemon, &["--group", "g", "--exit-at-end"], read_only);
    assert_eq!(consume.await_exit(), Some(1));
    assert_eq!(committed(&daemon), 0);
}
