//! Closing a data directory to other users, if they can read its files. Release 0.1 left them
//! readable under the usual umask. Files that are created now are private from the start.

use crate::disk::{DiskError, Entry, Volume, permissions};
use crate::kafka::format::names;
use crate::storage::layout::STATE_DIR;
use crate::storage::segment::Segment;

/// Closes our own files in a directory that the caller has locked, and leaves any others as they
/// are.
///
/// A mode that cannot be changed is logged and stops nothing, since the files may be another
/// user's, or on a filesystem that has no modes.
pub async fn close_to_others(volume: &Volume) -> Result<(), DiskError> {
    let root = volume.root();
    let state_dir = volume.path(STATE_DIR);
    let entries = volume.list("").await?;
    // `.sapwood` is closed last, so a start that finds it closed need not look at every file.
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
    // A volume's top directory is often root's, and cannot be closed. Others then see the names in
    // it, and no more.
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
