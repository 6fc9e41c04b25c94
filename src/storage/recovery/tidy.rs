//! Clearing up after a swap, a roll or a rebuild that a crash cut short.

use crate::base::PartitionId;
use crate::disk::{DRAFT, DiskError, Entry, SyncPoint, Volume};
use crate::kafka::format::names;
use crate::storage::aside::Aside;
use crate::storage::checkpoint::Saved;
use crate::storage::layout::Run;
use crate::storage::segment::Segment;
use crate::storage::segment::window::is_blank_file;
use crate::storage::{Env, Partition};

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
    volume.sync_dir(&partition.name, SyncPoint::SwapSettled).await?;
    volume.list(&partition.name).await
}

/// Moves aside each `.log` of zeros that is no segment of the log, since it holds no record. An empty one
/// at or past the end may be a roll's, and is judged later. Lists the directory as it is afterwards.
pub async fn move_blank_strays(
    env: &Env,
    partition: &Partition,
    run: Run,
    entries: Vec<Entry>,
) -> Result<Vec<Entry>, DiskError> {
    let (volume, mut changed) = (&env.volume, false);
    for Entry { name, len } in &entries {
        let Some(base) = names::segment_base(name, names::LOG) else { continue };
        let (holder, active) = {
            let log = partition.log.borrow();
            (log.segment_of(base).base, log.active.segment.base)
        };
        let path = partition.path(base, names::LOG);
        let may_be_successor = base > active && base >= partition.log.borrow().end().offset;
        if holder >= base
            || (may_be_successor && *len == Some(0))
            || !is_blank_file(volume, &path).await?
        {
            continue;
        }
        let PartitionId { topic, index } = partition.id;
        let aside =
            Aside::new(env.clock.now(), format_args!("{}-{topic}-{index}-{name}", run.number));
        aside.move_there(volume, &path).await?;
        tracing::warn!(
            "{:?} holds no records and is not a segment, so it is set aside",
            volume.path(&path)
        );
        changed = true;
    }
    if changed { volume.list(&partition.name).await } else { Ok(entries) }
}

/// Removes the empty indexes of a segment that was never made, and drafts of rebuilt files.
pub async fn remove_orphans(
    volume: &Volume,
    partition: &Partition,
    entries: &[Entry],
) -> Result<(), DiskError> {
    let active = partition.log.borrow().active.segment.base;
    let has_log =
        |base| entries.iter().any(|it| names::segment_base(&it.name, names::LOG) == Some(base));
    for Entry { name, len } in entries {
        let is_draft = names::without_suffix(name, DRAFT).is_some_and(|name| {
            name == names::LEADER_EPOCHS || Segment::parse_name(name).is_some()
        });
        let base = Segment::parse_name(name).map(|(base, _)| base);
        if is_draft || (*len == Some(0) && base.is_some_and(|it| it > active && !has_log(it))) {
            volume.remove(&format!("{}/{name}", partition.name)).await?;
        }
    }
    Ok(())
}
