//! Finishing or undoing what compaction was doing, so that the files match the checkpoint.

use crate::disk::{DiskError, Entry, Volume};
use crate::format::names;
use crate::storage::Partition;
use crate::storage::checkpoint::Saved;
use crate::storage::log::Segment;

/// Lists the directory as it is afterwards.
pub async fn settle_swap(
    volume: &Volume,
    partition: &Partition,
    saved: &Saved,
) -> Result<Vec<Entry>, DiskError> {
    let entries = volume.list(&partition.name).await?;
    let mut changed = saved.swapping.is_some();
    for entry in &entries {
        let cleaned = names::without_suffix(&entry.name, names::CLEANED);
        let Some((base, extension)) = Segment::parse_name(cleaned.unwrap_or(&entry.name)) else {
            continue;
        };
        let path = format!("{}/{}", partition.name, entry.name);
        let in_swap = saved.swapping.as_ref().is_some_and(|offsets| offsets.contains(&base));
        let is_wanted = || {
            let segment = saved.closed.binary_search_by_key(&base, |segment| segment.base);
            segment.is_ok_and(|it| saved.closed[it].extensions().any(|it| it == extension))
        };
        match (cleaned.is_some(), in_swap) {
            (true, true) if is_wanted() => {
                volume.rename(&path, &partition.path(base, extension)).await?
            }
            (false, true) if is_wanted() => continue,
            (false, false) => continue,
            _ => volume.remove(&path).await?,
        }
        changed = true;
    }
    if !changed {
        return Ok(entries);
    }
    volume.sync_dir(&partition.name).await?;
    volume.list(&partition.name).await
}
