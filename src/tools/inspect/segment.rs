//! Works out a partition's segments from the names in its directory. No checkpoint is read, so
//! Kafka's directories serve as well as ours.

use std::path::{Path, PathBuf};

use super::InspectError;
use crate::base::Offset;
use crate::kafka::format::names;

/// One of a segment's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Log,
    Index,
    TimeIndex,
    Gaps,
    TxnIndex,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Log, Self::Index, Self::TimeIndex, Self::Gaps, Self::TxnIndex];

    fn extension(self) -> &'static str {
        match self {
            Self::Log => names::LOG,
            Self::Index => names::INDEX,
            Self::TimeIndex => names::TIME_INDEX,
            Self::Gaps => names::GAPS,
            Self::TxnIndex => names::TXN_INDEX,
        }
    }
}

/// A segment's part in its log, as far as the names of the files tell.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Closed,
    Active,
    /// Compaction's output, while it is being written.
    Cleaned,
    /// Compaction's output, complete and about to replace its sources.
    Swap,
    /// Expired or replaced, and about to be removed.
    Deleted,
}

impl State {
    /// The states whose name is added to the names of the segment's files.
    const TRANSIENT: [Self; 3] = [Self::Cleaned, Self::Swap, Self::Deleted];

    pub fn name(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Active => "active",
            Self::Cleaned => names::CLEANED,
            Self::Swap => "swap",
            Self::Deleted => names::DELETED,
        }
    }

    /// Whether consumers read such a segment.
    pub fn is_live(self) -> bool {
        !Self::TRANSIENT.contains(&self)
    }

    /// Whether such a segment's files must be exact: no padding, and indexes that agree with the
    /// log.
    pub fn is_sealed(self) -> bool {
        matches!(self, Self::Closed | Self::Swap)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    dir: PathBuf,
    pub base: Offset,
    pub state: State,
}

impl Segment {
    /// Lists every segment that has a `.log`, by base offset.
    pub fn list(dir: &Path) -> Result<Vec<Self>, InspectError> {
        let mut segments = Vec::new();
        for entry in dir.read_dir().map_err(InspectError::io(dir))? {
            let path = entry.map_err(InspectError::io(dir))?.path();
            if let Some((segment, Kind::Log)) = Self::parse(&path) {
                segments.push(segment);
            }
        }
        segments.sort();
        if let Some(newest) = segments.iter_mut().rfind(|segment| segment.state.is_live()) {
            newest.state = State::Active;
        }
        Ok(segments)
    }

    /// The segment that a file belongs to, if it has the name of a segment's file.
    pub fn of_file(path: &Path) -> Option<(Self, Kind)> {
        let (mut segment, kind) = Self::parse(path)?;
        // Where the directory cannot be listed, the active segment's laxer rules apply.
        let others = Self::list(&segment.dir).unwrap_or_default();
        let is_later = |other: &Self| other.state.is_live() && other.base > segment.base;
        if segment.state.is_live() && !others.iter().any(is_later) {
            segment.state = State::Active;
        }
        Some((segment, kind))
    }

    fn parse(path: &Path) -> Option<(Self, Kind)> {
        let name = path.file_name()?.to_str()?;
        let strip = |state: State| Some((names::without_suffix(name, state.name())?, state));
        let transient = State::TRANSIENT.into_iter().find_map(strip);
        let (name, state) = transient.unwrap_or((name, State::Closed));
        let base = |kind: Kind| Some((names::segment_base(name, kind.extension())?, kind));
        let (base, kind) = Kind::ALL.into_iter().find_map(base)?;
        let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(".".as_ref());
        Some((Self { dir: dir.into(), base, state }, kind))
    }

    pub fn file_name(&self, kind: Kind) -> String {
        let name = names::segment_file(self.base, kind.extension());
        if self.state.is_live() { name } else { format!("{name}.{}", self.state.name()) }
    }

    /// Whether compaction has replaced the log, but not yet this index. A stop can leave it so.
    pub fn is_outdated(&self, index: Kind) -> bool {
        let has_replacement = |kind| {
            let exists = |state| Self { state, ..self.clone() }.path(kind).exists();
            [State::Cleaned, State::Swap].into_iter().any(exists)
        };
        self.state.is_live() && has_replacement(index) && !has_replacement(Kind::Log)
    }

    pub fn path(&self, kind: Kind) -> PathBuf {
        self.dir.join(self.file_name(kind))
    }
}
