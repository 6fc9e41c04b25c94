//! Keeps copies, in `.sapwood/aside`, of the bytes that recovery and repair leave out.
//!
//! At the end of a log or the journal, a flipped bit cannot be told from a write that was never
//! acknowledged. So nothing is cut without a copy that an operator can examine.

use bytes::Bytes;
use rustc_hash::FxHashSet;

use super::StoreEnv;
use super::layout::{ASIDE_DIR, STATE_DIR};
use super::segment::window::{FileWindow, parts};
use crate::base::{Timestamp, Uuid};
use crate::disk::{DiskError, Mode, SpacePriority, SyncPoint, Volume};

/// A file's name begins with this and a date, except in data directories of format 1.
const DATED: &str = "at-";
/// The extensions of the files that hold bytes of one partition, and have its topic's id in their
/// names.
const PARTITION_FILES: [&str; 3] = [".log", ".journaled", ".damaged"];

/// Writes one file in `.sapwood/aside`. The file is created only once something is added.
pub struct AsideWriter {
    path: String,
    /// The file's length, or `None` before the first addition.
    len: Option<u64>,
}

impl AsideWriter {
    /// `date` goes into the file's name, and the file expires by it.
    pub fn new(date: Timestamp, name: std::fmt::Arguments<'_>) -> Self {
        Self { path: format!("{ASIDE_DIR}/{DATED}{date}-{name}"), len: None }
    }

    /// Adds `bytes` durably, after whatever an attempt that was cut short has put there.
    pub async fn add(&mut self, volume: &Volume, bytes: Bytes) -> Result<(), DiskError> {
        volume.create_dir(ASIDE_DIR).await?;
        let file = volume.open(&self.path, Mode::BUFFERED.or_create()).await?;
        let at = self.len.unwrap_or(file.opened_len());
        let end = at + bytes.len() as u64;
        file.write_durably(at, vec![bytes], SyncPoint::Aside).await?;
        if self.len.replace(end).is_none() {
            volume.sync_dir(ASIDE_DIR, SyncPoint::AsideName).await?;
            volume.sync_dir(STATE_DIR, SyncPoint::AsideName).await?;
        }
        Ok(())
    }

    /// Adds `bytes` during recovery, with a warning. If the disk is full they are dropped, since
    /// that must not keep the daemon from starting.
    pub async fn add_unless_full(&mut self, env: &StoreEnv, bytes: Bytes) -> Result<(), DiskError> {
        const LEFT_OUT: &str = "left out bytes that a crash has torn, or that were damaged later";
        let is_first = self.len.is_none();
        let len = bytes.len() as u64;
        match self.add(&env.volume.with_priority(SpacePriority::Maintenance), bytes).await {
            Ok(()) if is_first => {
                tracing::warn!("{LEFT_OUT}; they are in {:?}", env.volume.path(&self.path))
            }
            Ok(()) => {}
            Err(error) if error.is_full() => tracing::warn!("{LEFT_OUT}, with no copy: {error}"),
            Err(error) => return Err(error),
        }
        env.stats.bytes_set_aside.add(len);
        Ok(())
    }

    /// Sets the whole file at `path` aside, by a durable rename.
    pub async fn move_file(&self, volume: &Volume, path: &str) -> Result<(), DiskError> {
        volume.create_dir(ASIDE_DIR).await?;
        volume.sync_dir(STATE_DIR, SyncPoint::AsideName).await?;
        volume.rename(path, &self.path).await?;
        volume.sync_dir(ASIDE_DIR, SyncPoint::AsideName).await?;
        volume.sync_parent(path, SyncPoint::AsideName).await
    }
}

/// A file that has been set aside.
pub struct AsideFile {
    pub path: String,
    pub date: Timestamp,
}

/// Lists the files that have been set aside. One without a date is renamed to have the date `now`.
pub async fn list(volume: &Volume, now: Timestamp) -> Result<Vec<AsideFile>, DiskError> {
    let mut kept = Vec::new();
    for entry in volume.list_if_exists(ASIDE_DIR).await?.iter().filter(|file| file.len.is_some()) {
        let path = format!("{ASIDE_DIR}/{}", entry.name);
        let dated = entry.name.strip_prefix(DATED).and_then(|rest| rest.split_once('-'));
        kept.push(match dated.and_then(|(date, _)| date.parse().ok()) {
            Some(date) => AsideFile { path, date: Timestamp(date) },
            None => {
                let dated = AsideWriter::new(now, format_args!("{}", entry.name));
                volume.rename(&path, &dated.path).await?;
                AsideFile { path: dated.path, date: now }
            }
        });
    }
    Ok(kept)
}

impl AsideFile {
    /// Returns the ids of the topics whose records the file may hold. A partition's file has the id
    /// in its name. Any other is searched for the ids in `known`.
    pub async fn topics(
        &self,
        volume: &Volume,
        known: &FxHashSet<Uuid>,
    ) -> Result<FxHashSet<Uuid>, DiskError> {
        const ID_CHARS: usize = 22;
        if PARTITION_FILES.iter().any(|extension| self.path.ends_with(extension)) {
            // An id is set off by dashes, but may have dashes in it too.
            let rests = self.path.match_indices('-').map(|(at, _)| &self.path[at + 1..]);
            let ids = rests.filter_map(|rest| rest.get(..=ID_CHARS)?.strip_suffix('-'));
            return Ok(ids.filter_map(Uuid::parse).collect());
        }
        let mut window = FileWindow::open(volume, &self.path).await?;
        let mut found = FxHashSet::default();
        for part in parts(0..window.len().unwrap_or(0)) {
            // The parts overlap, since an id may lie across two.
            let bytes = window.read(part.start..part.end + size_of::<Uuid>() as u64).await?;
            let ids = bytes.windows(size_of::<Uuid>()).filter_map(|id| id.try_into().ok());
            found.extend(ids.map(Uuid).filter(|id| known.contains(id)));
        }
        Ok(found)
    }
}
