//! Copies of what recovery and repair leave out. At the end of a log or the journal, a flipped bit
//! cannot be told from a write that was never acknowledged.

use bytes::Bytes;

use super::Env;
use super::layout::{ASIDE_DIR, STATE_DIR};
use crate::disk::{Barrier, DiskError, Mode, Need, Volume};

pub struct Aside {
    path: String,
    len: Option<u64>,
}

impl Aside {
    pub fn new(name: std::fmt::Arguments<'_>) -> Self {
        Self { path: format!("{ASIDE_DIR}/{name}"), len: None }
    }

    /// Adds `bytes` durably, after whatever an attempt that was cut short has put there.
    pub async fn add(&mut self, volume: &Volume, bytes: Bytes) -> Result<(), DiskError> {
        volume.create_dir(ASIDE_DIR).await?;
        let file = volume.open(&self.path, Mode::BUFFERED.or_create()).await?;
        let (at, len) = (self.len.unwrap_or(file.opened_len()), bytes.len() as u64);
        file.write_durably(at, vec![bytes], Barrier::Aside).await?;
        if self.len.replace(at + len).is_none() {
            volume.sync_dir(ASIDE_DIR, Barrier::AsideName).await?;
            volume.sync_dir(STATE_DIR, Barrier::AsideName).await?;
        }
        Ok(())
    }

    /// The same, unless the disk is full: that must not keep the daemon from starting.
    pub async fn keep(&mut self, env: &Env, bytes: Bytes) -> Result<(), DiskError> {
        const LEFT_OUT: &str = "left out a write that a crash cut short";
        let (is_first, len) = (self.len.is_none(), bytes.len() as u64);
        match self.add(&env.volume.with(Need::Upkeep), bytes).await {
            Ok(()) if is_first => {
                tracing::warn!("{LEFT_OUT}; it is in {:?}", env.volume.path(&self.path))
            }
            Ok(()) => {}
            Err(error) if error.is_full() => tracing::warn!("{LEFT_OUT}, with no copy: {error}"),
            Err(error) => return Err(error),
        }
        env.stats.bytes_set_aside.add(len);
        Ok(())
    }
}

/// For a whole file.
pub async fn move_there(
    volume: &Volume,
    path: &str,
    name: std::fmt::Arguments<'_>,
) -> Result<(), DiskError> {
    volume.create_dir(ASIDE_DIR).await?;
    volume.sync_dir(STATE_DIR, Barrier::AsideName).await?;
    volume.rename(path, &format!("{ASIDE_DIR}/{name}")).await?;
    volume.sync_dir(ASIDE_DIR, Barrier::AsideName).await?;
    volume.sync_parent(path, Barrier::AsideName).await
}
