//! Clearing up the files of a swap, a roll or a rebuild that a crash has cut short.

use crate::base::{Offset, PartitionId};
use crate::disk::{DiskError, Entry, SyncPoint, TEMP_SUFFIX, Volume};
use crate::kafka::format::names;
use crate::storage::StoreEnv;
use crate::storage::aside::AsideWriter;
use crate::storage::checkpoint::SavedPartition;
use crate::storage::layout::Run;
use crate::storage::partition::Partition;
use crate::storage::segment::Segment;
use crate::storage::segment::window::is_blank_file;

/// Finishes the swap that the checkpoint has decided, if any, and removes every other `.cleaned` file
/// in the partition's directory `dir`. Lists the directory as it is afterwards.
pub async fn finish_swap(
    volume: &Volume,
    dir: &str,
    saved: &SavedPartition,
) -> Result<Vec<Entry>, DiskError> {
    let listing = volume.list(dir).await?;
    let mut has_changed = saved.swapping.is_some();
    for Entry { name, .. } in &listing {
        let cleaned = names::without_suffix(name, names::CLEANED);
        let Some((base, extension)) = Segment::parse_name(cleaned.unwrap_or(name)) else {
            continue;
        };
        let is_in_swap = saved.swapping.as_ref().is_some_and(|offsets| offsets.contains(&base));
        let segment = saved.log.segment_of(base);
        let is_output =
            is_in_swap && segment.base == base && segment.extensions().any(|has| has == extension);
        let path = || format!("{dir}/{name}");
        if cleaned.is_none() && (is_output || !is_in_swap) {
            continue;
        } else if is_output {
            volume.rename(&path(), &names::segment_path(dir, base, extension)).await?;
        } else {
            volume.remove(&path()).await?;
        }
        has_changed = true;
    }
    if !has_changed {
        return Ok(listing);
    }
    volume.sync_dir(dir, SyncPoint::SwapRecovered).await?;
    volume.list(dir).await
}

/// Sets aside each `.log` file that has only zeros and is not a segment of the log. An empty one at or
/// past the log's end may be a roll's, and is left for later. Lists the directory as it is afterwards.
pub async fn move_blank_strays(
    env: &StoreEnv,
    partition: &Partition,
    run: Run,
    listing: Vec<Entry>,
) -> Result<Vec<Entry>, DiskError> {
    let volume = &env.volume;
    let active = *partition.log().active();
    let mut has_changed = false;
    for Entry { name, len } in &listing {
        let Some(base) = names::segment_base(name, names::LOG) else { continue };
        let path = partition.path(base, names::LOG);
        let is_stray = partition.log().segment_of(base).base < base;
        let may_be_successor = base > active.base && base >= active.next && *len == Some(0);
        if is_stray && !may_be_successor && is_blank_file(volume, &path).await? {
            let PartitionId { topic, index } = partition.id;
            let name = format_args!("{}-{topic}-{index}-{name}", run.number);
            AsideWriter::new(env.clock.now(), name).move_file(volume, &path).await?;
            let path = volume.path(&path);
            tracing::warn!("{path:?} holds no records and is not a segment, so it is set aside");
            has_changed = true;
        }
    }
    if has_changed { volume.list(&partition.name).await } else { Ok(listing) }
}

/// Removes the empty segment at `base`, which the log has not rolled to.
pub async fn remove_empty_successor(
    volume: &Volume,
    partition: &Partition,
    base: Offset,
) -> Result<(), DiskError> {
    let path = partition.path(base, names::LOG);
    volume.remove(&path).await?;
    tracing::warn!("removed {:?}, which was empty and not a segment", volume.path(&path));
    Ok(())
}

/// Removes the empty indexes of a segment that was never made, and the drafts of rebuilt files.
pub async fn remove_orphans(
    volume: &Volume,
    partition: &Partition,
    listing: &[Entry],
) -> Result<(), DiskError> {
    let active = partition.log().active().base;
    let has_log =
        |base| listing.iter().any(|file| file.name == names::segment_file(base, names::LOG));
    for Entry { name, len } in listing {
        let is_draft = names::without_suffix(name, TEMP_SUFFIX).is_some_and(|name| {
            name == names::LEADER_EPOCHS || Segment::parse_name(name).is_some()
        });
        let is_orphan = *len == Some(0)
            && Segment::parse_name(name).is_some_and(|(base, _)| base > active && !has_log(base));
        if is_draft || is_orphan {
            volume.remove(&format!("{}/{name}", partition.name)).await?;
        }
    }
    Ok(())
}
