//! Compares a partition's directory with its checkpoint, by names and lengths alone.

use crate::base::Offset;
use crate::disk::{Entry, Volume};
use crate::kafka::format::names;
use crate::storage::segment::{IndexKind, Segment};
use crate::storage::{Partition, StorageError};

/// What the shard that takes the partition over must know.
#[derive(Default)]
pub struct Findings {
    /// The end of the log is unknown, so nothing may be read or appended.
    pub fatal: Option<StorageError>,
    /// A closed segment is not whole.
    pub damage: Option<StorageError>,
    pub interrupted_roll: bool,
    pub bad_indexes: Vec<Offset>,
    /// Files that retention had not yet removed.
    pub expired_files: Vec<String>,
}

#[derive(Default)]
pub struct Survey {
    pub findings: Findings,
    pub active_len: u64,
    /// The active segment's indexes that run past the checkpoint, and their lengths by it.
    pub overlong_indexes: Vec<(IndexKind, u64)>,
    /// The paths of those that the checkpoint does not know yet.
    pub early_indexes: Vec<String>,
    /// An empty segment that the checkpoint does not know.
    successor: Option<Offset>,
    /// Its base, if it has an index as a roll gives it. The log was synced that far.
    pub rolled_at: Option<Offset>,
}

impl Survey {
    pub fn take(
        volume: &Volume,
        partition: &Partition,
        entries: &[Entry],
    ) -> Result<Self, StorageError> {
        let len_of = |name: &str| {
            entries
                .binary_search_by(|it| it.name.as_str().cmp(name))
                .ok()
                .and_then(|it| entries[it].len)
        };
        let len = |base, extension| len_of(&names::segment_file(base, extension));
        let unexpected = |base, what| unexpected(volume, partition, base, what);
        let mut survey = Self::default();
        let log = partition.log.borrow();
        for segment in &log.closed {
            let base = segment.base;
            let index_len = |kind: IndexKind| Some(segment.indexes[kind as usize].bytes);
            if len(base, names::LOG) != Some(segment.size.into()) {
                let error = unexpected(base, "is missing, or is not the length that it closed at");
                survey.findings.damage.get_or_insert(error);
            } else if segment.index_kinds().any(|it| len(base, it.extension()) != index_len(it)) {
                survey.findings.bad_indexes.push(base);
            }
        }

        let active @ Segment { base, size, indexes, .. } = log.active.segment;
        survey.active_len = len(base, names::LOG)
            .filter(|len| *len >= size.into())
            .ok_or_else(|| unexpected(base, "is missing, or is shorter than it was synced to"))?;
        for (kind, digest) in IndexKind::ALL.into_iter().zip(indexes) {
            match len(base, kind.extension()) {
                found if !active.has_index(kind) => survey
                    .early_indexes
                    .extend(found.map(|_| partition.path(base, kind.extension()))),
                Some(len) if len == digest.bytes => {}
                Some(len) if len > digest.bytes => {
                    survey.overlong_indexes.push((kind, digest.bytes))
                }
                _ => survey.findings.bad_indexes.push(base),
            }
        }

        let first_base = log.segment_of(Offset(0)).base.min(log.start);
        for entry in entries {
            let deleted = names::without_suffix(&entry.name, names::DELETED);
            let file = Segment::parse_name(deleted.unwrap_or(&entry.name));
            if file.is_some_and(|(base, _)| deleted.is_some() || base < first_base) {
                survey.findings.expired_files.push(entry.name.clone());
                continue;
            }
            let Some(found) = names::segment_base(&entry.name, names::LOG) else { continue };
            let is_successor = found > base && entry.len == Some(0) && survey.successor.is_none();
            if is_successor {
                survey.successor = Some(found);
                survey.rolled_at = len(found, names::INDEX).map(|_| found);
            } else if log.segment_of(found).base != found {
                return Err(unexpected(found, NOT_OURS));
            }
        }
        Ok(survey)
    }

    /// An empty segment right after the recovered one is what a crash in a roll leaves. Gives the base of
    /// one that lies anywhere else.
    pub fn judge_successor(&mut self, recovered: &Segment) -> Option<Offset> {
        self.findings.interrupted_roll = self.successor == Some(recovered.next);
        self.successor.filter(|base| *base != recovered.next)
    }
}

const NOT_OURS: &str = "is not a segment that this broker wrote; move it away";

fn unexpected(
    volume: &Volume,
    partition: &Partition,
    base: Offset,
    what: &'static str,
) -> StorageError {
    StorageError::Unexpected { path: volume.path(&partition.path(base, names::LOG)), what }
}
