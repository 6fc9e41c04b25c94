//! The daemon's log, and what it tells systemd.

use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use serde_json::Value;

use crate::client::plain_batch;
use crate::daemon::{Daemon, Home, TIMEOUT, outcome};

#[test]
fn a_healthy_run_logs_its_start_and_its_end_and_tells_systemd_of_both() {
    let home = Home::new();
    let name = format!("sapwood-test-{}", std::process::id());
    let systemd = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    let told = || {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    let mut command = home.command(&["--shards", "1"]);
    command.env("NOTIFY_SOCKET", format!("@{name}"));
    let daemon = Daemon::start(command);
    assert_eq!((told().as_str(), daemon.get("/readyz").0), ("READY=1", 200));

    let mut client = daemon.client();
    client.create("t", 2, &[]);
    client.produce("t", 0, plain_batch(b"value")).unwrap();
    assert_eq!(client.produce("t", 9, plain_batch(b"value")), Err(3));
    client.find_coordinator();
    client.commit("g", "t", 0, 1);
    let log = daemon.stop();
    assert!(log.lines().count() == 1 && log.ends_with("INFO stopped\n"), "{log}");
    assert_eq!(told(), "STOPPING=1");
}

#[test]
fn a_flood_of_one_warning_is_counted_and_every_line_is_json_on_request() {
    let home = Home::new();
    let daemon = home.start(&["--log-format", "json"]);
    for _ in 0..100 {
        let mut client = daemon.client();
        client.stream.write_all(b"GET / HTTP/1.1\r\n").unwrap();
        assert!(client.is_closed_by_the_daemon());
    }
    let (code, _, refusal) = outcome(home.command(&["--log-format", "json"]).output());
    let refusal: Value = serde_json::from_str(&refusal).unwrap();
    assert!(code == 1 && refusal["level"] == "ERROR", "{refusal}");
    assert!(refusal["message"].as_str().unwrap().starts_with("another sapwood is using"));

    let log = daemon.start_up_log.clone() + &daemon.stop();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    let says = |line: &&Value, what| line["message"].as_str().unwrap().starts_with(what);
    let written = lines.iter().filter(|line| says(line, "closed the connection")).count() as u64;
    let summaries = lines.iter().filter(|line| says(line, "left out more like this: closed the"));
    let left_out: u64 = summaries.map(|line| line["left_out"].as_u64().unwrap()).sum();
    assert!(written + left_out == 100 && left_out >= 60, "{log}");
}
