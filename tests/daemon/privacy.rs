//! Files with records or secrets in them are closed to other users.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::client::plain_batch;
use crate::daemon::{Daemon, Home, outcome};

const SERVE: &str = "serve --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0 --shards=1 \
                     --set=sapwood.disk.ballast.bytes=4096 --set=sapwood.journal.bytes=1048576";
const ADD_USER: &str = "user add alice --data-dir data --password-stdin";

/// The binary, under a umask that hides nothing.
fn unmasked(home: &Home, arguments: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"umask 0 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_sapwood")]);
    command.args(arguments.split_whitespace()).env_clear().current_dir(home.path(""));
    command
}

fn run(home: &Home, arguments: &str) {
    let password = fs::File::open(home.path("password")).unwrap();
    let (code, _, stderr) = outcome(unmasked(home, arguments).stdin(password).output());
    assert_eq!(code, 0, "{stderr}");
}

/// `data` has a user and a record.
fn filled() -> Home {
    let home = Home::new();
    fs::write(home.path("password"), "a secret").unwrap();
    run(&home, ADD_USER);
    let daemon = Daemon::start(unmasked(&home, SERVE));
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    client.produce("t", 0, plain_batch(b"private")).unwrap();
    daemon.stop();
    home
}

/// `path`, and all that is under it.
fn tree(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten();
    entries.flat_map(|entry| tree(&entry.unwrap().path())).chain([path.into()]).collect()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

/// Gives a tree the modes that it would have had if it were made under `umask`.
fn set_modes(root: &Path, umask: u32) {
    for path in tree(root) {
        let all = if path.is_dir() { 0o777 } else { 0o666 };
        fs::set_permissions(path, fs::Permissions::from_mode(all & !umask)).unwrap();
    }
}

fn assert_private(root: &Path) {
    let open = Vec::from_iter(tree(root).into_iter().filter(|path| mode(path) & 0o077 != 0));
    assert!(open.is_empty(), "{open:?}");
}

#[test]
fn what_the_daemon_and_the_commands_make_is_private_whatever_the_umask() {
    let home = filled();
    run(&home, "backup copy --data-dir data");
    run(&home, "restore copy --data-dir restored");
    fs::write(home.path("data/t-0/00000000000000000000.log"), [1; 70]).unwrap();
    run(&home, "repair data --apply");
    assert!(!home.names("data/.sapwood/aside", "").is_empty());
    for dir in ["data", "copy", "restored"] {
        assert_private(&home.path(dir));
    }
}

#[test]
fn a_directory_that_others_could_read_is_closed_by_whatever_writes_to_it() {
    let home = filled();
    set_modes(&home.path("data"), 0o022);
    let daemon = Daemon::start(unmasked(&home, SERVE));
    assert_private(&home.path("data"));
    daemon.stop();
    for command in [ADD_USER, "repair data --apply"] {
        set_modes(&home.path("data"), 0o022);
        run(&home, command);
        assert_private(&home.path("data"));
    }
}

#[test]
fn a_mode_that_was_chosen_and_files_that_are_not_ours_are_left_alone() {
    let home = filled();
    set_modes(&home.path("data"), 0o027);
    Daemon::start(unmasked(&home, SERVE)).stop();
    assert_eq!(["data", "data/t-0"].map(|dir| mode(&home.path(dir))), [0o750; 2]);

    fs::create_dir(home.path("data/site-1")).unwrap();
    fs::write(home.path("data/notes"), "public").unwrap();
    set_modes(&home.path("data"), 0o022);
    Daemon::start(unmasked(&home, SERVE)).stop();
    let modes = ["data", "data/site-1", "data/notes"].map(|path| mode(&home.path(path)));
    assert_eq!(modes, [0o755, 0o755, 0o644]);
    assert_private(&home.path("data/t-0"));
    assert_private(&home.path("data/.sapwood"));
}
