//! Apache Kafka, as one KRaft node in a new directory, from the interop suite's jars.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::java::Jdk;
use crate::process::Process;
use crate::{Result, TIMEOUT};

const LOG: &str = "output.txt";
const CLUSTER_ID: &str = "c2Fwd29vZC1iZW5jaG1hcg";
/// The heap and the collector that Kafka's start script chooses, with the heap touched beforehand.
const JVM_FLAGS: [&str; 7] = [
    "-XX:+AlwaysPreTouch",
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
    dir: TempDir,
}

impl Kafka {
    /// Each of `settings` is `key=value`.
    pub fn start(scratch: &Path, settings: &[&str]) -> Result<Self> {
        let dir = TempDir::new_in(scratch)?;
        let [address, controller] = free_addresses()?;
        let properties = format!(
            "process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@{controller}
            controller.listener.names=CONTROLLER
            listeners=PLAINTEXT://{address},CONTROLLER://{controller}
            log.dirs=data
            offsets.topic.replication.factor=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            {}",
            settings.join("\n")
        );
        std::fs::write(dir.path().join("server.properties"), properties)?;
        let format = ["format", "-t", CLUSTER_ID, "-c", "server.properties"];
        if !java(dir.path(), &[], "kafka.tools.StorageTool", &format)?.wait()?.success() {
            return failed(dir.path());
        }
        let mut kafka = Self { child: serve(dir.path())?, address, dir };
        kafka.await_listener().map(|()| kafka)
    }

    /// Gives the time at which the new process was started.
    pub fn kill_and_restart(&mut self) -> Result<Instant> {
        self.child.kill()?;
        self.child.wait()?;
        let started = Instant::now();
        self.child = serve(self.dir())?;
        self.await_listener().map(|()| started)
    }

    pub fn stop(&mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        Ok(self.child.wait().map(drop)?)
    }

    fn await_listener(&mut self) -> Result<()> {
        let started = Instant::now();
        while TcpStream::connect(&self.address).is_err() {
            if self.child.try_wait()?.is_some() || started.elapsed() > TIMEOUT {
                return failed(self.dir());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn serve(dir: &Path) -> Result<Child> {
    java(dir, &JVM_FLAGS, "kafka.Kafka", &["server.properties"])
}

fn java(dir: &Path, flags: &[&str], class: &str, arguments: &[&str]) -> Result<Child> {
    let mut command = Jdk::newest().command(flags, class)?;
    let log = File::create(dir.join(LOG))?;
    let child =
        command.args(arguments).current_dir(dir).stdout(log.try_clone()?).stderr(log).spawn();
    Ok(child.map_err(|error| format!("cannot run java ({error}); install JDK 17 or later"))?)
}

fn failed<T>(dir: &Path) -> Result<T> {
    Err(format!("Kafka did not start:\n{}", std::fs::read_to_string(dir.join(LOG))?).into())
}

/// Finds two free ports. Kafka must be told its controller's port, so it cannot be left to choose
/// one.
fn free_addresses() -> Result<[String; 2]> {
    let held = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
    Ok([held[0].local_addr()?.to_string(), held[1].local_addr()?.to_string()])
}
