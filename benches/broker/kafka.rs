//! Apache Kafka, as one KRaft node in a new directory, from the interop suite's jars.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::{PATIENCE, Result};

const JARS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/interop/jars");
const CLUSTER_ID: &str = "c2Fwd29vZC1iZW5jaG1hcg";
/// The heap and the collector that Kafka's start script chooses.
const JVM_FLAGS: [&str; 6] = [
    "-Xms1G",
    "-Xmx1G",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
];

pub struct Kafka {
    child: Child,
    pub address: String,
    _dir: TempDir,
}

impl Kafka {
    /// Each of `settings` is `key=value`.
    pub fn start(scratch: &Path, settings: &[&str]) -> Result<Self> {
        if !Path::new(JARS).is_dir() {
            return Err(format!("Kafka is not in {JARS}; tests/interop/run installs it").into());
        }
        let (dir, [address, controller]) = (TempDir::new_in(scratch)?, free_addresses()?);
        let properties = format!(
            "process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@{controller}
            controller.listener.names=CONTROLLER
            listeners=PLAINTEXT://{address},CONTROLLER://{controller}
            log.dirs=data
            offsets.topic.replication.factor=1
            {}",
            settings.join("\n")
        );
        std::fs::write(dir.path().join("server.properties"), properties)?;
        let log = dir.path().join("output.txt");
        let failed = || match std::fs::read_to_string(&log) {
            Ok(output) => Err(format!("Kafka did not start:\n{output}").into()),
            Err(error) => Err(error.into()),
        };

        let format =
            ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", "server.properties"];
        if !java(dir.path(), &format, &log)?.wait()?.success() {
            return failed();
        }
        let child = java(dir.path(), &["kafka.Kafka", "server.properties"], &log)?;
        let (mut kafka, started) = (Self { child, address, _dir: dir }, Instant::now());
        while TcpStream::connect(&kafka.address).is_err() {
            if kafka.child.try_wait()?.is_some() || started.elapsed() > PATIENCE {
                return failed();
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(kafka)
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn java(dir: &Path, arguments: &[&str], log: &Path) -> Result<Child> {
    let (mut command, log) = (Command::new("java"), File::create(log)?);
    command.args(JVM_FLAGS).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    command.args(["-cp", &format!("{JARS}/*")]).args(arguments);
    let child = command.current_dir(dir).stdout(log.try_clone()?).stderr(log).spawn();
    Ok(child.map_err(|error| format!("cannot run java ({error}); install JDK 17 or later"))?)
}

/// Kafka must be told its controller's port, so it cannot be left to choose.
fn free_addresses() -> Result<[String; 2]> {
    let held = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
    Ok([held[0].local_addr()?.to_string(), held[1].local_addr()?.to_string()])
}
