//! Where a path in the settings leads, and what to tell an operator if the broker cannot get there.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// The directories that `ProtectHome` hides from a systemd unit.
pub const HOME_DIRS: [&str; 3] = ["/home", "/root", "/run/user"];
/// The directories that `PrivateTmp` replaces with empty ones.
pub const TEMP_DIRS: [&str; 2] = ["/tmp", "/var/tmp"];

/// The path in full. It may not exist yet, so links are followed as far as it does.
pub fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_default();
    let resolve = |dir: &Path| Some(dir.canonicalize().ok()?.join(path.strip_prefix(dir).ok()?));
    path.ancestors().find_map(resolve).map_or(path.clone(), |real| real.components().collect())
}

/// The remedy for an `error` in reading or writing `path`.
pub fn remedy(path: &Path, error: &io::Error) -> String {
    let kind = error.kind();
    if !matches!(
        kind,
        ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
    ) {
        return "check the path".into();
    }
    // systemd gives this variable to every service.
    let is_service = std::env::var_os("INVOCATION_ID").is_some();
    let mut hidden = HOME_DIRS.into_iter().chain(TEMP_DIRS).filter(|_| is_service);
    if let Some(dir) = hidden.find(|dir| path.starts_with(dir)) {
        return format!("check the path, and if the systemd unit hides {dir}, move it elsewhere");
    }
    if path.is_relative() && (is_service || kind == ErrorKind::NotFound) {
        let dir = std::env::current_dir().unwrap_or_default();
        return format!("give the path in full, since it is taken from the directory {dir:?}");
    }
    match kind {
        ErrorKind::PermissionDenied => {
            let user = rustix::process::geteuid().as_raw();
            format!("give the broker's user, uid {user}, access to it and to its directories")
        }
        ErrorKind::ReadOnlyFilesystem if is_service => {
            "add its directory to ReadWritePaths= with `systemctl edit`, or mount it writable"
                .into()
        }
        ErrorKind::ReadOnlyFilesystem => "mount it writable, or give another path".into(),
        _ => "check the path".into(),
    }
}
