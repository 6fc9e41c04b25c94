//! The errors of `inspect`, and the retries that tell damage from a write in progress.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::kafka::format::batch::Header;
use crate::kafka::format::check::Flaw;

/// How long a write or a swap of files may take before what it left counts as damage.
const WRITE_GRACE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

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

/// What is wrong at one byte of a file.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("the file ends {found} bytes into {what}")]
    CutShort { what: &'static str, found: usize },
    #[error("there are zeros in place of a batch")]
    Zeros,
    #[error("{}", describe(*.0, .1))]
    Batch(Flaw, Header),
    #[error("the batch's codec is unknown")]
    Codec,
    #[error(transparent)]
    Compression(#[from] crate::kafka::format::compression::DecompressError),
    #[error("the batch counts {counted} records, but record {found} is malformed or surplus")]
    Records { counted: i32, found: i32 },
    #[error("the entry does not follow the one before it")]
    EntryOrder,
    #[error("the log has no batch that matches the entry at position {0}")]
    NoSuchBatch(u64),
}

/// Describes a flaw with the value that was found, which the broker's own messages leave out.
fn describe(flaw: Flaw, header: &Header) -> String {
    match flaw {
        Flaw::Magic => format!("the batch's version is {}, and only 2 is known", header.magic),
        Flaw::Length => format!("no batch can have the length {}", header.length),
        Flaw::Checksum => "the batch does not match its checksum".into(),
        Flaw::Offset => "the batch's offsets do not follow those before it".into(),
        _ => flaw.text().into(),
    }
}

impl InspectError {
    /// Returns a function for `map_err` that names `path` in an I/O error.
    pub(super) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    /// Whether a file is gone. That is no fault, since retention and compaction remove files at any
    /// moment.
    pub fn is_missing_file(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    /// Whether this is damage in a file or a directory that has only just been changed.
    fn may_be_a_write(&self) -> bool {
        let Self::Damaged { path, .. } = self else { return false };
        let changed = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
        path.ancestors().take(2).filter_map(changed).any(|ago| ago < WRITE_GRACE)
    }
}

/// Calls `read`, and repeats it if it finds damage: once in any case, and again for as long as a
/// broker may be in the middle of a write.
pub(super) fn with_retries<T>(
    mut read: impl FnMut() -> Result<T, InspectError>,
) -> Result<T, InspectError> {
    let first = read();
    if !matches!(first, Err(InspectError::Damaged { .. })) {
        return first;
    }
    let since = Instant::now();
    loop {
        match read() {
            Err(error) if error.may_be_a_write() && since.elapsed() < WRITE_GRACE => {
                std::thread::sleep(RETRY_PAUSE);
            }
            result => return result,
        }
    }
}
