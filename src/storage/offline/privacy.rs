//! Closing a data directory whose files others can read, as release 0.1 made them under the usual
//! umask. What is created now is private from the start.

use crate::disk::{DiskError, Entry, Volume, permissions};
use crate::kafka::format::names;
use crate::storage::layout::STATE_DIR;
use crate::storage::segment::Segment;

/// For a directory that has been locked. Whatever else lies in it is left as it is.
///
/// A mode that cannot be changed is logged and stops nothing, since the files may be another user's,
/// or on a filesystem that has no modes.
pub async fn close_to_others(volume: &Volume) -> Result<(), DiskError> {
    let (root, state_dir) = (volume.root(), volume.path(STATE_DIR));
    let entries = volume.list("").await?;
    // This directory is closed last, so a start that finds it closed need not look at every file.
    if permissions::is_open_to_others(&state_dir) {
        let mut closed = Ok(());
        for Entry { name, .. } in entries.iter().filter(|entry| is_named_as_partition(entry)) {
            let files = volume.list(name).await.unwrap_or_default();
            if files.iter().any(|file| Segment::parse_name(&file.name).is_some()) {
                closed = closed.and(permissions::close_tree_to_others(&volume.path(name)));
            }
        }
        match closed.and(permissions::close_tree_to_others(&state_dir)) {
            Ok(()) => {
                tracing::info!("other users could read the files in {root:?}, and now cannot")
            }
            Err(error) => tracing::warn!("{error}; other users may be able to read it"),
        }
    }
    let is_ours = |entry: &Entry| {
        is_named_as_partition(entry) || [STATE_DIR, "lost+found"].contains(&&*entry.name)
    };
    // A volume's top directory is often root's. Others then see the names in it, and no more.
    if entries.iter().all(is_ours) {
        let _ = permissions::close_to_others(root);
    }
    if permissions::is_open_to_others(root) {
        tracing::info!(
            "other users can list the topics' names in {root:?}; chmod o-rwx hides them"
        );
    }
    Ok(())
}

fn is_named_as_partition(entry: &Entry) -> bool {
    entry.len.is_none() && names::partition_of(&entry.name).is_some()
}
