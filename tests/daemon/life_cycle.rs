//! Retention and many partitions, on the real binary.

use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::client::*;
use crate::daemon::{Daemon, Home, eventually};

#[test]
fn a_reader_that_retention_overtakes_is_told_so_and_offsets_go_on_after_a_kill() {
    let home = Home::new();
    let daemon = home.start(&["--set", "log.retention.check.interval.ms=5"]);
    let mut client = daemon.client();
    let settings =
        [("segment.bytes", "5000"), ("retention.bytes", "20000"), ("file.delete.delay.ms", "0")];
    client.create("t", 1, &[&settings[..], &[("retention.ms", "-1")]].concat());
    let value = |offset: i64| offset.to_be_bytes().repeat(100);
    let mut next = 0;
    for offset in 0..300 {
        assert_eq!(client.produce("t", 0, plain_batch(&value(offset))), Ok(offset));
        if offset % 4 == 0 {
            let response = client.call(&fetch_request("t", &[(0, next)]).with_max_bytes(1), FETCH);
            match &response.responses[0].partitions[0] {
                answer if answer.error_code == 1 => next = offset - 10,
                answer => {
                    assert_eq!(values(answer), [value(next)]);
                    next += 1;
                }
            }
        }
    }
    eventually("old segments are gone", || home.names("data/t-0", "").len() == 2 + 3 * 5);
    let fetched = client.call(&fetch_request("t", &[(0, 0)]), FETCH);
    assert_eq!(fetched.responses[0].partitions[0].error_code, 1);
    assert_eq!(daemon.metric(r#"sapwood_segments_deleted_total{reason="size"}"#), 55.0);
    drop(daemon);
    assert_eq!(home.start(&[]).client().produce("t", 0, plain_batch(b"x")), Ok(300));
}

fn start_with_descriptors(home: &Home, limit: usize, shards: &str) -> Daemon {
    let serve = home.command(&["--shards", shards]);
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!(r#"ulimit -n {limit} && exec "$0" "$@""#)]);
    shell.current_dir(home.path("")).arg(serve.get_program()).args(serve.get_args());
    Daemon::start(shell)
}

#[test]
fn f23_partitions_may_far_outnumber_descriptors() {
    const PARTITIONS: i32 = 1500;
    let home = Home::new();
    let start = || start_with_descriptors(&home, 160, "2");
    let daemon = start();
    let mut client = daemon.client();
    client.create("t", PARTITIONS, &[]);
    let batches = (0..PARTITIONS).map(|index| (index, plain_batch(&index.to_be_bytes())));
    let response = client.call(&produce_request("t", batches), PRODUCE);
    assert!(response.responses[0].partition_responses.iter().all(|answer| answer.error_code == 0));
    drop(daemon);

    let daemon = start();
    let positions: Vec<_> = (0..PARTITIONS).map(|index| (index, 0)).collect();
    let response = daemon.client().call(&fetch_request("t", &positions), FETCH);
    let answers = &response.responses[0].partitions;
    assert!(
        (0..PARTITIONS).all(|index| values(&answers[index as usize]) == [&index.to_be_bytes()[..]])
    );
    let log = daemon.stop();
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
}

#[test]
fn f23_open_segments_give_way_to_connections() {
    const PARTITIONS: i32 = 900;
    const LIMIT: usize = 2000;
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let home = Home::new();
    let daemon = start_with_descriptors(&home, LIMIT, "1");
    let mut client = daemon.client();
    client.create("t", PARTITIONS, &[]);
    let mut write_to_each = || {
        let batches = (0..PARTITIONS).map(|index| (index, plain_batch(b"value")));
        let response = client.call(&produce_request("t", batches), PRODUCE);
        let answers = &response.responses[0].partition_responses;
        assert!(answers.iter().all(|answer| answer.error_code == 0));
    };
    write_to_each();

    let allowed = daemon.metric("sapwood_connections_max") as usize;
    assert!(allowed > LIMIT / 5 * 4, "{allowed}");
    let crowd = Vec::from_iter((1..allowed).map(|_| daemon.client()));
    eventually("every connection", || daemon.metric("sapwood_connections") as usize == allowed);
    write_to_each();
    drop(crowd);
    let log = daemon.stop();
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
}
