//! The newest JDK on this machine, with Kafka's jars from the interop suite.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

const JARS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/interop/jars");

pub struct Jdk {
    program: PathBuf,
    /// The major version, or 0 for whichever `java` is on the `PATH`.
    pub version: u32,
}

impl Jdk {
    pub fn newest() -> Self {
        let installed = Path::new("/usr/lib/jvm").read_dir().into_iter().flatten().flatten();
        let homes = installed
            .map(|entry| entry.path())
            .chain(std::env::var_os("JAVA_HOME").map(PathBuf::from));
        let newest = homes.filter_map(|home| Self::in_home(&home)).max_by_key(|jdk| jdk.version);
        newest.unwrap_or(Self { program: "java".into(), version: 0 })
    }

    fn in_home(home: &Path) -> Option<Self> {
        let release = std::fs::read_to_string(home.join("release")).ok()?;
        let version = release.lines().find_map(|line| line.strip_prefix("JAVA_VERSION=\""))?;
        let version = version.split(['.', '"']).next()?.parse().ok()?;
        Some(Self { program: home.join("bin/java"), version })
    }

    pub fn command(&self, flags: &[&str], class: &str) -> Result<Command> {
        if !Path::new(JARS).is_dir() {
            return Err(format!("Kafka is not in {JARS}; tests/interop/run installs it").into());
        }
        let mut command = Command::new(&self.program);
        command.args(flags).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        command.args(["-cp", &format!("{JARS}/*"), class]);
        Ok(command)
    }
}
