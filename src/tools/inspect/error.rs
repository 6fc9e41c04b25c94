//! What can be wrong with a path or a file, and telling damage from a write in progress.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long a write or a swap of files may take before what it left counts as damage.
const SETTLE_FOR: Duration = Duration::from_secs(1);
const SETTLE_STEP: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub enum InspectError {
    #[error("cannot read {path:?}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{0:?} is a data directory; pass one of its partitions, named <topic>-<partition>")]
    DataDirectory(PathBuf),
    #[error(
        "{0:?} is not a partition or a segment's file; pass a directory such as data/orders-0, or \
         a .log, .index, .timeindex, .txnindex or .gaps file under its own name of 20 digits"
    )]
    Unknown(PathBuf),
    #[error("{path:?} is damaged at byte {byte}: {damage}")]
    Damaged { path: PathBuf, byte: u64, damage: Damage },
}

#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("the file ends {found} bytes into {what}")]
    CutShort { what: &'static str, found: usize },
    #[error("there are zeros in place of a batch")]
    Zeros,
    #[error("the batch's version is {0}, and only 2 is known")]
    Magic(i8),
    #[error("no batch can have the length {0}")]
    Length(i32),
    #[error("the batch does not match its checksum")]
    Checksum,
    #[error("the batch's offsets do not follow those before it")]
    BatchOrder,
    #[error("the batch's codec is unknown")]
    Codec,
    #[error(transparent)]
    Compression(#[from] crate::kafka::format::compression::DecompressError),
    #[error("the batch counts {counted} records, but record {found} is malformed or surplus")]
    Records { counted: i32, found: i32 },
    #[error("the entry does not follow the one before it")]
    EntryOrder,
    #[error("the log has no batch that matches the entry at position {0}")]
    Astray(u64),
}

impl InspectError {
    pub(super) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    /// Retention and compaction remove files at any moment.
    pub fn is_missing_file(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    fn is_in_a_changing_place(&self) -> bool {
        let Self::Damaged { path, .. } = self else { return false };
        let changed = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
        path.ancestors().take(2).filter_map(changed).any(|ago| ago < SETTLE_FOR)
    }
}

/// Repeats a read that finds damage: once in any case, and again while a broker may be at work.
pub(super) fn settled<T>(
    mut read: impl FnMut() -> Result<T, InspectError>,
) -> Result<T, InspectError> {
    match read() {
        Err(InspectError::Damaged { .. }) => {}
        result => return result,
    }
    let since = Instant::now();
    loop {
        match read() {
            Err(error) if error.is_in_a_changing_place() && since.elapsed() < SETTLE_FOR => {
                std::thread::sleep(SETTLE_STEP);
            }
            result => return result,
        }
    }
}
