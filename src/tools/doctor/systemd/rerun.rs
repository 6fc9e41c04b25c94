//! Running `doctor` again, as the unit would run the broker. Root's own checks would pass where the
//! broker's user fails.

use std::io;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde::Deserialize;

use super::{CHECK, Unit};
use crate::tools::doctor::Finding;

/// The prefixes of the settings that say how a service is started, watched and stopped. All the
/// others shape what it sees.
const LIFE_CYCLE: [&str; 16] = [
    "BusName",
    "ExecCondition",
    "ExecReload",
    "ExecSt",
    "GuessMainPID",
    "NotifyAccess",
    "PIDFile",
    "Reload",
    "RemainAfterExit",
    "Restart",
    "Sockets",
    "Standard",
    "SuccessExitStatus",
    "Timeout",
    "Type",
    "Watchdog",
];
/// The first exists if systemd is running, and `systemd-run` needs the second to hand over a pipe.
const SYSTEMD_AND_ITS_BUS: [&str; 2] = ["/run/systemd/system", "/run/dbus/system_bus_socket"];

/// What `doctor --json` prints.
#[derive(Deserialize)]
struct Report {
    checks: Vec<Finding>,
}

impl Unit {
    /// Makes the checks in another process, with `settings` as its arguments. Returns `None` if this
    /// process cannot give that one more of the unit's circumstances than it has itself.
    pub fn rerun(&self, settings: &[String]) -> Option<Vec<Finding>> {
        if !rustix::process::geteuid().is_root() {
            return None;
        }
        let findings = if SYSTEMD_AND_ITS_BUS.iter().all(|path| Path::new(path).exists()) {
            self.rerun_in_sandbox(settings)
        } else {
            self.rerun_as(
                self.value("User").filter(|user| !matches!(*user, "root" | "0"))?,
                settings,
            )
        };
        Some(findings.unwrap_or_else(|error| {
            let found = format!("nothing can be run as {} would be: {error}", self.name);
            let remedy =
                "Mend the unit with `systemctl edit`, or pass --no-unit to check without it";
            vec![Finding::ok(CHECK, found).fail(remedy)]
        }))
    }

    /// Has systemd run the checks as a service of their own, with this unit's settings.
    fn rerun_in_sandbox(&self, settings: &[String]) -> io::Result<Vec<Finding>> {
        let name = format!("sapwood-doctor-{}.service", std::process::id());
        let mut command = Command::new("systemd-run");
        command.args(["--quiet", "--pipe", "--wait", "--collect", "--unit", &name]);
        command
            .args(self.properties(&name)?.iter().map(|property| format!("--property={property}")));
        command.args(["--", &self.program, "doctor", "--json", "--no-unit"]);
        // systemd would take a `$` for the start of a variable.
        command.args(settings.iter().map(|word| word.replace('$', "$$")));
        let mut findings = findings_of(command)
            .map_err(|error| io::Error::other(format!("{error}; see `journalctl -u {name}`")))?;
        findings
            .insert(0, Finding::ok(CHECK, format!("{}, checked inside its sandbox", self.name)));
        Ok(findings)
    }

    /// The settings of the service `name`, which is to see what this one would.
    fn properties(&self, name: &str) -> io::Result<Vec<String>> {
        let shapes_view = |key: &str| !LIFE_CYCLE.iter().any(|prefix| key.starts_with(prefix));
        let settings = self.settings.iter().filter(|(key, _)| shapes_view(key));
        let mut properties = Vec::from_iter(settings.map(|(key, value)| format!("{key}={value}")));
        // A running broker may be using it.
        properties.push("RuntimeDirectoryPreserve=yes".into());
        let mount = |source: &str, target: &str| format!("BindReadOnlyPaths={source:?}:{target:?}");
        // Before an upgrade, this is the new program and the unit's is the old one.
        let own = std::env::current_exe()?;
        if Path::new(&self.program).canonicalize().is_ok_and(|program| program != own) {
            properties.push(mount(&own.to_string_lossy(), &self.program));
        }
        // The path of a service's credentials has the service's name in it.
        if self.settings.iter().any(|(key, _)| key.contains("Credential")) {
            let [source, target] =
                [name, &self.name].map(|name| format!("/run/credentials/{name}"));
            properties.push(mount(&source, &target));
        }
        Ok(properties)
    }

    /// Without systemd at hand, the checks can still run as the unit's user.
    fn rerun_as(&self, user: &str, settings: &[String]) -> io::Result<Vec<Finding>> {
        let mut command = Command::new("setpriv");
        command.args(["--reuid", user, "--regid", self.value("Group").unwrap_or(user)]);
        command.args(["--init-groups", "--"]).arg(std::env::current_exe()?);
        command.args(["doctor", "--json", "--unit", &self.name]).args(settings);
        findings_of(command)
    }
}

fn findings_of(mut command: Command) -> io::Result<Vec<Finding>> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let Output { status, stdout, stderr } =
        output.map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))?;
    serde_json::from_slice(&stdout).map(|Report { checks }| checks).map_err(|_| {
        let complaint = String::from_utf8_lossy(&stderr);
        let ended = format!("{program} ended with {status}. {complaint}");
        io::Error::other(ended.trim_end().trim_end_matches('.').to_owned())
    })
}
