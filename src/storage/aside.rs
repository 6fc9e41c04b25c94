//! Copies of what recovery and repair leave out. At the end of a log or the journal, a flipped bit
//! cannot be told from a write that was never acknowledged.

use bytes::Bytes;
use rustc_hash::FxHashSet;

use super::Env;
use super::layout::{ASIDE_DIR, STATE_DIR};
use super::segment::window::{STEP_BYTES, Window, parts};
use crate::base::{Timestamp, Uuid};
use crate::disk::{DiskError, Mode, SpacePriority, SyncPoint, Volume};

/// Format 1 had no dates in the names.
const DATED: &str = "at-";
const PARTITION_FILES: [&str; 3] = [".log", ".journaled", ".damaged"];

pub struct Aside {
    path: String,
    len: Option<u64>,
}

impl Aside {
    /// The file's name begins with `date`, from which its time counts.
    pub fn new(date: Timestamp, name: std::fmt::Arguments<'_>) -> Self {
        Self { path: format!("{ASIDE_DIR}/{DATED}{date}-{name}"), len: None }
    }

    /// Adds `bytes` durably, after whatever an attempt that was cut short has put there.
    pub async fn add(&mut self, volume: &Volume, bytes: Bytes) -> Result<(), DiskError> {
        volume.create_dir(ASIDE_DIR).await?;
        let file = volume.open(&self.path, Mode::BUFFERED.or_create()).await?;
        let (at, len) = (self.len.unwrap_or(file.opened_len()), bytes.len() as u64);
        file.write_durably(at, vec![bytes], SyncPoint::Aside).await?;
        if self.len.replace(at + len).is_none() {
            volume.sync_dir(ASIDE_DIR, SyncPoint::AsideName).await?;
            volume.sync_dir(STATE_DIR, SyncPoint::AsideName).await?;
        }
        Ok(())
    }

    /// The same, unless the disk is full: that must not keep the daemon from starting.
    pub async fn keep(&mut self, env: &Env, bytes: Bytes) -> Result<(), DiskError> {
        const LEFT_OUT: &str = "left out bytes that a crash has torn, or that were damaged later";
        let (is_first, len) = (self.len.is_none(), bytes.len() as u64);
        match self.add(&env.volume.with(SpacePriority::Upkeep), bytes).await {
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

    /// For a whole file.
    pub async fn move_there(&self, volume: &Volume, path: &str) -> Result<(), DiskError> {
        volume.create_dir(ASIDE_DIR).await?;
        volume.sync_dir(STATE_DIR, SyncPoint::AsideName).await?;
        volume.rename(path, &self.path).await?;
        volume.sync_dir(ASIDE_DIR, SyncPoint::AsideName).await?;
        volume.sync_parent(path, SyncPoint::AsideName).await
    }
}

/// A file that has been set aside.
pub struct Kept {
    pub path: String,
    pub date: Timestamp,
}

/// A file without a date is given `now`.
pub async fn list(volume: &Volume, now: Timestamp) -> Result<Vec<Kept>, DiskError> {
    let mut kept = Vec::new();
    for entry in volume.list_if_there(ASIDE_DIR).await?.into_iter().filter(|it| it.len.is_some()) {
        let path = format!("{ASIDE_DIR}/{}", entry.name);
        let dated = entry.name.strip_prefix(DATED).and_then(|rest| rest.split_once('-'));
        kept.push(match dated.and_then(|(date, _)| date.parse().ok()) {
            Some(date) => Kept { path, date: Timestamp(date) },
            None => {
                let dated = Aside::new(now, format_args!("{}", entry.name));
                volume.rename(&path, &dated.path).await?;
                Kept { path: dated.path, date: now }
            }
        });
    }
    Ok(kept)
}

impl Kept {
    /// The ids of the topics whose records it may hold. A partition's file has the id in its name. Any
    /// other is searched for the ids in `known`.
    pub async fn topics(
        &self,
        volume: &Volume,
        known: &FxHashSet<Uuid>,
    ) -> Result<FxHashSet<Uuid>, DiskError> {
        const ID_CHARS: usize = 22;
        let after_dashes = self.path.match_indices('-').map(|(at, _)| &self.path[at + 1..]);
        let candidates =
            after_dashes.filter(|rest| rest.get(ID_CHARS..).is_some_and(|it| it.starts_with('-')));
        let named =
            FxHashSet::from_iter(candidates.filter_map(|rest| Uuid::parse(&rest[..ID_CHARS])));
        if PARTITION_FILES.iter().any(|extension| self.path.ends_with(extension)) {
            return Ok(named);
        }
        let (mut window, mut found) =
            (Window::open(volume, &self.path).await?, FxHashSet::default());
        for part in parts(0..window.len().unwrap_or(0)) {
            let bytes =
                window.read(part.start..part.start + STEP_BYTES + size_of::<Uuid>() as u64).await?;
            let ids =
                bytes.windows(size_of::<Uuid>()).filter_map(|id| Some(Uuid(id.try_into().ok()?)));
            found.extend(ids.filter(|id| known.contains(id)));
        }
        Ok(found)
    }
}
