//! Compares a partition's directory with its checkpoint, by the names and lengths of files alone.

use super::leftovers::{move_blank_strays, remove_orphans};
use super::recovered::PartitionFaults;
use crate::base::Offset;
use crate::disk::{Entry, Volume};
use crate::kafka::format::names;
use crate::storage::layout::Run;
use crate::storage::partition::{Partition, Writer};
use crate::storage::segment::{IndexKind, Segment};
use crate::storage::{Refusal, StorageError, StoreEnv};

/// What the directory has beyond the checkpoint's record of the active segment.
#[derive(Default)]
pub struct Survey {
    /// The length of the active segment's `.log` file.
    pub active_len: u64,
    /// Its indexes that are longer than recorded, each with the recorded length.
    overlong_indexes: Vec<(IndexKind, u64)>,
    /// The paths of its indexes that the checkpoint does not know at all.
    unrecorded_indexes: Vec<String>,
    /// The base of an empty segment after the active one.
    pub empty_successor: Option<Offset>,
    /// The same, if that segment has the index that a roll makes. The log was synced that far.
    pub rolled_at: Option<Offset>,
}

impl Survey {
    /// Clears leftovers out of the partition's directory, compares it with the log, and cuts the
    /// indexes back to their recorded lengths. `listing` is the directory, sorted by name.
    pub async fn take(
        env: &StoreEnv,
        run: Run,
        partition: &Partition,
        writer: &Writer<'_>,
        listing: Vec<Entry>,
    ) -> Result<(Self, PartitionFaults), StorageError> {
        let listing = move_blank_strays(env, partition, run, listing).await?;
        remove_orphans(&env.volume, partition, &listing).await?;
        let (survey, faults) = Self::compare(&env.volume, partition, &listing)?;
        // Index entries that the checkpoint does not know are made again as their batches are read.
        for (kind, len) in &survey.overlong_indexes {
            writer.cut(kind.extension(), *len).await?;
        }
        for path in &survey.unrecorded_indexes {
            env.volume.remove(path).await?;
        }
        Ok((survey, faults))
    }

    fn compare(
        volume: &Volume,
        partition: &Partition,
        listing: &[Entry],
    ) -> Result<(Self, PartitionFaults), StorageError> {
        let len = |base, extension| {
            let name = names::segment_file(base, extension);
            listing[listing.binary_search_by(|entry| entry.name.cmp(&name)).ok()?].len
        };
        let log_path = |base| volume.path(&partition.path(base, names::LOG));
        let inconsistent = |base, what| StorageError::Inconsistent { path: log_path(base), what };
        let mut survey = Self::default();
        let mut faults = PartitionFaults::default();
        let log = partition.log();
        for segment @ &Segment { base, size, indexes, .. } in &log.closed {
            let is_wrong =
                |kind: IndexKind| len(base, kind.extension()) != Some(indexes[kind].bytes);
            if len(base, names::LOG) != Some(size.into()) {
                let what = "is missing, or is not the length that it closed at";
                faults.damage.get_or_insert(inconsistent(base, what));
            } else if segment.index_kinds().any(is_wrong) {
                faults.bad_indexes.push(base);
            }
        }

        let active @ &Segment { base, size, indexes, .. } = log.active();
        survey.active_len = len(base, names::LOG)
            .filter(|len| *len >= size.into())
            .ok_or_else(|| inconsistent(base, "is missing, or is shorter than it was synced to"))?;
        for kind in IndexKind::ALL {
            let recorded = indexes[kind].bytes;
            match len(base, kind.extension()) {
                None if !active.has_index(kind) => {}
                Some(_) if !active.has_index(kind) => {
                    survey.unrecorded_indexes.push(partition.path(base, kind.extension()));
                }
                Some(len) if len == recorded => {}
                Some(len) if len > recorded => survey.overlong_indexes.push((kind, recorded)),
                _ => faults.bad_indexes.push(base),
            }
        }

        let first_base = log.segment_of(Offset(0)).base.min(log.start);
        for entry in listing {
            let deleted = names::without_suffix(&entry.name, names::DELETED);
            let file = Segment::parse_name(deleted.unwrap_or(&entry.name));
            if file.is_some_and(|(base, _)| deleted.is_some() || base < first_base) {
                faults.expired_files.push(entry.name.clone());
                continue;
            }
            let Some(found) = names::segment_base(&entry.name, names::LOG) else { continue };
            if found > base && entry.len == Some(0) && survey.empty_successor.is_none() {
                survey.empty_successor = Some(found);
                survey.rolled_at = len(found, names::INDEX).map(|_| found);
            } else if log.segment_of(found).base != found {
                return Err(Refusal::ForeignSegment.at(log_path(found)));
            }
        }
        Ok((survey, faults))
    }
}
