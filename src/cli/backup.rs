//! `sapwood backup`.

use std::path::PathBuf;

use super::Failure;
use super::progress::Bar;
use super::report::{Format, field};
use crate::backup::back_up;

/// Copy a running or stopped broker's data, as it is at one instant
///
/// The copy is a data directory: restore it by serving it. A later backup to the same place copies only
/// what is new, and replaces the earlier one only once it is whole.
#[derive(clap::Args)]
pub struct Backup {
    /// An empty or new directory, or this broker's last backup
    target_dir: PathBuf,
    /// The broker's --data-dir
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Backup {
    pub async fn run(self) -> Result<(), Failure> {
        let summary = back_up(&self.data_dir, &self.target_dir, &Bar::new("copying")).await?;
        let fields = [
            field("broker", if summary.was_running { "running" } else { "stopped" }),
            field("partitions", summary.partitions),
            field("bytes", summary.bytes),
            field("copied_bytes", summary.copied_bytes),
        ];
        self.format.print(|out| out.object("summary", Some(&fields)))
    }
}
