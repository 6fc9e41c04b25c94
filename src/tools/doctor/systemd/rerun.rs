//! Running `doctor` again, as the unit would run the broker. Root's own checks would pass where the
//! broker's user fails.

use std::io;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use super::syntax::quoted;
use super::{CHECK, Unit};
use crate::tools::doctor::{Finding, Report};

/// The prefixes of the settings that decide what the checks find. No other is handed to systemd,
/// since it might act on the machine: `StateDirectory` changes the owner of a running broker's files
/// if `User` has been edited, and `FailureAction` may reboot.
const SANDBOX_SETTINGS: &str = "
    AllowedCPUs AmbientCapabilities AppArmorProfile BindPaths BindReadOnlyPaths CPUAffinity CPUQuota
    CapabilityBoundingSet Environment Group ImportCredential InaccessiblePaths Limit LoadCredential
    MemoryMax NetworkNamespacePath NoNewPrivileges PassEnvironment PrivateNetwork PrivateTmp
    PrivateUsers ProtectHome ProtectSystem ReadOnly ReadWrite RestrictAddressFamilies RootDirectory
    SELinuxContext SetCredential Slice SocketBind SupplementaryGroups SystemCall TemporaryFileSystem
    UMask UnsetEnvironment User WorkingDirectory
";
/// The first exists if systemd is running, and `systemd-run` needs the second to hand over a pipe.
const SYSTEMD_AND_ITS_BUS: [&str; 2] = ["/run/systemd/system", "/run/dbus/system_bus_socket"];

impl Unit {
    /// Makes the checks in another process, with `settings` as its arguments. Returns `None` if this
    /// process cannot give that one more of the unit's circumstances than it has itself.
    pub fn rerun(&self, settings: &[String]) -> Option<Report> {
        // A dynamic user exists only while its own service runs.
        if !rustix::process::geteuid().is_root() || self.is_on("DynamicUser") {
            return None;
        }
        let has_systemd = SYSTEMD_AND_ITS_BUS.iter().all(|path| Path::new(path).exists());
        // Only a start may prepare the unit's directories, and its sandbox cannot be made without.
        let report = if has_systemd && !self.own_dirs().any(|dir| self.will_prepare(&dir)) {
            self.rerun_in_sandbox(settings)
        } else {
            self.rerun_as(self.user()?, settings)
        };
        Some(report.unwrap_or_else(|error| {
            let found = format!("nothing can be run as {} would be: {error}", self.name);
            let remedy =
                "Mend the unit with `systemctl edit`, or pass --no-unit to check without it";
            Finding::ok(CHECK, found).fail(remedy).into()
        }))
    }

    /// Has systemd run the checks as a service of their own, with this unit's settings.
    fn rerun_in_sandbox(&self, settings: &[String]) -> io::Result<Report> {
        let name = format!("sapwood-doctor-{}.service", std::process::id());
        let mut command = Command::new("systemd-run");
        command.args(["--quiet", "--pipe", "--wait", "--collect", "--unit", &name]);
        // The journal would otherwise get the command line, which may have a password in it.
        command.arg(format!("--description=sapwood doctor, as {}", self.name));
        command
            .args(self.properties(&name)?.iter().map(|property| format!("--property={property}")));
        command.args(["--", &self.program, "doctor", "--json", "--no-unit"]);
        // systemd would take a `$` for the start of a variable.
        command.args(settings.iter().map(|word| word.replace('$', "$$")));
        let mut report = report_of(command)
            .map_err(|error| io::Error::other(format!("{error}; see `journalctl -u {name}`")))?;
        let found = format!("{}, checked inside its sandbox", self.name);
        report.checks.insert(0, Finding::ok(CHECK, found));
        Ok(report)
    }

    /// The settings of the service `name`, which is to see what this one would.
    fn properties(&self, name: &str) -> io::Result<Vec<String>> {
        let is_of_sandbox =
            |key: &str| SANDBOX_SETTINGS.split_whitespace().any(|prefix| key.starts_with(prefix));
        let settings = self.settings.iter().filter(|(key, _)| is_of_sandbox(key));
        let mut properties = Vec::from_iter(settings.map(|(key, value)| format!("{key}={value}")));
        properties.extend(self.own_dirs().map(|dir| format!("BindPaths={}", quoted(dir))));
        let mount = |source: &str, target: &str| {
            format!("BindReadOnlyPaths={}:{}", quoted(source), quoted(target))
        };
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

    /// Outside the sandbox, the checks can still run as the unit's user.
    fn rerun_as(&self, user: &str, settings: &[String]) -> io::Result<Report> {
        let mut command = Command::new("setpriv");
        command.args(["--reuid", user, "--regid", self.value("Group").unwrap_or(user)]);
        command.args(["--init-groups", "--"]).arg(std::env::current_exe()?);
        command.args(["doctor", "--json", "--unit", &self.name]).args(settings);
        report_of(command)
    }
}

fn report_of(mut command: Command) -> io::Result<Report> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let Output { status, stdout, stderr } =
        output.map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))?;
    let is_usage = status.code() == Some(2);
    serde_json::from_slice(&stdout).map(|report| Report { is_usage, ..report }).map_err(|_| {
        let complaint = String::from_utf8_lossy(&stderr);
        let ended = format!("{program} ended with {status}. {complaint}");
        io::Error::other(ended.trim_end().trim_end_matches('.').to_owned())
    })
}
