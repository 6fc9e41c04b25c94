//! The broker serves only from a directory that will last, and that holds the cluster it should.

use std::fs;

use kafka_protocol::messages::MetadataRequest;
use tempfile::TempDir;

use crate::client::plain_batch;
use crate::daemon::{Daemon, Home, outcome, sapwood};
use crate::doctor::FREE_PORTS;
use crate::start_up::refused;

const REMEMBER: [&str; 2] = ["--set", "sapwood.cluster.id.file=cluster.id"];

fn cluster_id(daemon: &Daemon) -> String {
    daemon.client().call(&MetadataRequest::default(), 12).cluster_id.unwrap().to_string()
}

#[test]
fn a_remembered_cluster_is_not_replaced_by_a_missing_empty_or_foreign_directory() {
    let home = Home::new();
    let daemon = home.start(&REMEMBER);
    let id = cluster_id(&daemon);
    assert_eq!(fs::read_to_string(home.path("cluster.id")).unwrap(), format!("{id}\n"));
    daemon.client().create("t", 1, &[]);
    assert_eq!(daemon.client().produce("t", 0, plain_batch(b"x")), Ok(0));
    daemon.stop();

    fs::rename(home.path("data"), home.path("volume")).unwrap();
    refused(&home, &REMEMBER, 2, &[&id, "holds no data", "delete that file"]);
    assert_eq!(home.names("", ""), ["cluster.id", "volume"]);
    fs::create_dir(home.path("data")).unwrap();
    refused(&home, &REMEMBER, 2, &["holds no data"]);
    assert_eq!(home.names("data", ""), [""; 0]);
    let doctor = || {
        outcome(
            sapwood(&["doctor"])
                .args(FREE_PORTS)
                .args(REMEMBER)
                .current_dir(home.path(""))
                .output(),
        )
    };
    let (code, report, _) = doctor();
    assert!(code == 1 && report.contains("holds no data"), "{report}");

    let other = cluster_id(&home.start(&[]));
    refused(&home, &REMEMBER, 2, &[&id, &format!("holds cluster {other}")]);
    let (code, report, _) = doctor();
    assert!(code == 1 && report.contains(&format!("holds cluster {other}")), "{report}");

    fs::remove_dir_all(home.path("data")).unwrap();
    fs::rename(home.path("volume"), home.path("data")).unwrap();
    assert_eq!(home.start(&REMEMBER).client().produce("t", 0, plain_batch(b"y")), Ok(1));
}

#[test]
fn the_cluster_id_setting_admits_only_that_clusters_directory() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let id = cluster_id(&daemon);
    assert!(daemon.start_up_log.contains(&id), "{}", daemon.start_up_log);
    daemon.stop();
    fs::write(home.path("file"), format!("cluster.id={id}")).unwrap();
    home.start(&["file"]).stop();
    refused(&home, &["file", "--data-dir", "unmounted"], 1, &["line 1", "holds no data"]);
    refused(&home, &["--set", "cluster.id=other"], 2, &[&format!("holds cluster {id}")]);
}

#[test]
fn an_images_cluster_id_names_a_new_cluster_and_never_renames_one() {
    let home = Home::new();
    let with_id = |id| {
        let mut command = home.command(&[]);
        command.env("KAFKA_NODE_ID", "1").env("CLUSTER_ID", id);
        command
    };
    let daemon = Daemon::start(with_id("MkU3OEVBNTcwNTJENDM2Qk"));
    assert_eq!(cluster_id(&daemon), "MkU3OEVBNTcwNTJENDM2Qk");
    assert!(daemon.start_up_log.contains("CLUSTER_ID, KAFKA_NODE_ID"), "{}", daemon.start_up_log);
    daemon.stop();
    let (code, _, stderr) = outcome(with_id("other").output());
    assert!(code == 1 && stderr.contains("holds cluster MkU3"), "{stderr}");
}

#[test]
fn a_directory_in_memory_is_refused_unless_that_is_accepted() {
    let home = Home::new();
    let memory = TempDir::new_in("/dev/shm").unwrap();
    std::os::unix::fs::symlink(memory.path(), home.path("link")).unwrap();
    let below = memory.path().join("not/yet");
    for dir in [memory.path().to_str().unwrap(), below.to_str().unwrap(), "link/data"] {
        refused(&home, &["--data-dir", dir], 2, &["in memory", "temporary.storage=accept"]);
    }
    assert_eq!(fs::read_dir(&memory).unwrap().count(), 0);
    home.start(&["--data-dir", "link", "--set", "sapwood.temporary.storage=accept"]).stop();

    let embedded = sapwood::Config::new()
        .set("log.dirs", memory.path().display())
        .set("listeners", "127.0.0.1:0")
        .set("sapwood.metrics.listen", "")
        .set("sapwood.shards", 1);
    sapwood::Broker::start(&embedded).unwrap().stop().unwrap();
}
