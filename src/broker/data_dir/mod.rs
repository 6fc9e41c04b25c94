//! Taking a data directory, for the daemon or for a command. Only this module locks one.
//!
//! There are two locks. The process lock keeps out every other sapwood. The I/O lock is held by the
//! daemon's rings, so it stays held until the kernel has finished a killed daemon's last writes.
//! Whoever takes a directory in order to write also closes it to other users, and finishes a backup
//! or an import that was cut short at its last step.
//!
//! A backup cannot lock the directory of a running daemon, and asks the daemon to hold its files
//! instead: see [`BackupHold`].

mod backup_hold;
pub mod backup_socket;
mod error;
mod offline_catalog;
mod open;

pub use self::backup_hold::BackupHold;
pub use self::error::DataDirError;
pub use self::offline_catalog::OfflineCatalog;
pub use self::open::{
    DaemonDir, DataDir, check_servable, for_reading, format_if_new, read_catalog,
};
