//! Copies of what recovery leaves out. At the end of a log or the journal, a flipped bit cannot
//! be told from a write that was never acknowledged.

use bytes::Bytes;

use crate::disk::{DiskError, Mode};
use crate::storage::Env;
use crate::storage::layout::{ASIDE_DIR, STATE_DIR};

pub struct Aside {
    path: String,
    len: u64,
}

impl Aside {
    pub fn new(name: std::fmt::Arguments<'_>) -> Self {
        Self { path: format!("{ASIDE_DIR}/{name}"), len: 0 }
    }

    /// Adds `bytes` durably, unless the disk is full: that must not keep the daemon from starting.
    pub async fn keep(&mut self, env: &Env, bytes: Bytes) -> Result<(), DiskError> {
        let (volume, at) = (&env.volume, self.len);
        self.len += bytes.len() as u64;
        env.stats.bytes_set_aside.add(bytes.len() as u64);
        let kept = async {
            volume.create_dir(ASIDE_DIR).await?;
            let file = volume.open(&self.path, Mode::BUFFERED.or_create()).await?;
            file.write_durably(at, vec![bytes]).await?;
            if at == 0 {
                volume.sync_dir(ASIDE_DIR).await?;
                volume.sync_dir(STATE_DIR).await?;
                tracing::warn!(
                    "left out a write that a crash cut short; it is in {:?}",
                    file.path()
                );
            }
            Ok::<_, DiskError>(())
        };
        match kept.await {
            Err(error) if error.is_full() => {
                tracing::warn!("left out a write that a crash cut short, with no copy: {error}");
                Ok(())
            }
            kept => kept,
        }
    }
}
