//! Tells whether the path given to `inspect` is a partition or one of a segment's files.

use std::path::Path;

use super::{InspectError, Kind, Segment};
use crate::kafka::format::names;

/// One of these is at the top of our data directory, and of Kafka's.
const DATA_DIRECTORY_MARKS: [&str; 2] = [".sapwood", "meta.properties"];

pub enum Target {
    Partition(Vec<Segment>),
    File(Segment, Kind),
}

impl Target {
    pub fn find(path: &Path) -> Result<Self, InspectError> {
        let unknown = || InspectError::Unknown(path.into());
        if !path.metadata().map_err(InspectError::io(path))?.is_dir() {
            let (segment, kind) = Segment::of_file(path).ok_or_else(unknown)?;
            return Ok(Self::File(segment, kind));
        }
        let segments = Segment::list(path)?;
        let has = |name: &str| path.join(name).exists();
        if !segments.is_empty() || has(names::PARTITION_METADATA) {
            Ok(Self::Partition(segments))
        } else if DATA_DIRECTORY_MARKS.into_iter().any(has) {
            Err(InspectError::DataDirectory(path.into()))
        } else {
            Err(unknown())
        }
    }

    /// The segments whose records are to be read: a partition's live ones, or the file's own.
    pub fn segments(self) -> Vec<Segment> {
        match self {
            Self::Partition(all) => all.into_iter().filter(|each| each.state.is_live()).collect(),
            Self::File(segment, _) => vec![segment],
        }
    }
}
