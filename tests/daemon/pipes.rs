//! `sapwood consume` into a pipe: when it ends, and what it commits.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Stdio};

use kafka_protocol::records::Compression;
use rustix::process::{Pid, Signal, kill_process};

use crate::client::*;
use crate::daemon::{Daemon, Home, eventually, sapwood};

const IN_GROUP: &[&str] = &["--group", "g"];

/// Dropping it is `kill -9`.
struct Consume(Child);

impl Consume {
    fn start(daemon: &Daemon, flags: &[&str]) -> (Self, BufReader<ChildStdout>) {
        let address = daemon.address.to_string();
        let mut command = sapwood(&["consume", "t", "--from-beginning", "--bootstrap", &address]);
        let mut child = command.args(flags).stdout(Stdio::piped()).spawn().unwrap();
        let pipe = BufReader::new(child.stdout.take().unwrap());
        (Self(child), pipe)
    }

    fn await_success(&mut self) {
        eventually("consume has exited", || self.0.try_wait().unwrap().is_some());
        assert!(self.0.wait().unwrap().success());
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
    let daemon = home.start(&["--set", "group.initial.rebalance.delay.ms=0"]);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    client.find_coordinator();
    client
        .produce("t", 0, batch(&vec![&b"ten bytes"[..]; records], None, Compression::None))
        .unwrap();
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
