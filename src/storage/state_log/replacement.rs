//! Writing the file that will take a state log's place.

use std::ops::Range;

use bytes::Bytes;
use serde::Serialize;

use super::frames::{self, FRAMES_AT, FrameHeader, READ_BYTES};
use crate::disk::{DiskError, File, Mode, SyncPoint, TEMP_SUFFIX, Volume};

/// The records are written in frames of about this size. The rename makes them one commit.
const FRAME_BYTES: usize = 128 << 10;

/// A state log under a temporary name. Only one may exist for a path at a time.
pub struct Replacement {
    file: File,
    len: u64,
}

impl Replacement {
    /// Gives `fill` an empty replacement for `path`, which it must [seal](Self::seal). A failure
    /// removes the file, and so frees its space.
    pub async fn write<T, E: From<DiskError>>(
        volume: &Volume,
        path: &str,
        fill: impl AsyncFnOnce(Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let temp = temp_path(path);
        let filled = async {
            let file = volume.write(&temp, Bytes::new()).await?;
            fill(Self { file, len: FRAMES_AT as u64 }).await
        };
        let filled = filled.await;
        if filled.is_err() {
            let _ = volume.remove(&temp).await;
        }
        filled
    }

    /// Durably gives a sealed replacement the name `path`, and opens it under that.
    pub async fn install(volume: &Volume, path: &str) -> Result<File, DiskError> {
        volume.rename(&temp_path(path), path).await?;
        volume.sync_parent(path, SyncPoint::Replacement).await?;
        volume.open(path, Mode::BUFFERED).await
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub async fn add(
        &mut self,
        records: impl IntoIterator<Item = impl Serialize>,
    ) -> Result<(), DiskError> {
        let mut records = records.into_iter().peekable();
        while records.peek().is_some() {
            let mut frame = Vec::new();
            while let Some(record) = records.next_if(|_| frame.len() < FRAME_BYTES) {
                frames::encode(&record, &mut frame);
            }
            self.append(vec![FrameHeader::of(&frame).to_vec().into(), frame.into()]).await?;
        }
        Ok(())
    }

    /// Adds whole frames of another state log.
    pub async fn copy(&mut self, from: &File, frames: Range<u64>) -> Result<(), DiskError> {
        for at in frames.clone().step_by(READ_BYTES as usize) {
            self.append(vec![from.read(at..frames.end.min(at + READ_BYTES)).await?]).await?;
        }
        Ok(())
    }

    /// Syncs what has been added so far, so that sealing will be quick.
    pub async fn sync(&self) -> Result<(), DiskError> {
        self.file.sync(SyncPoint::TempFile).await
    }

    /// Writes the headers, and syncs the file. Returns its length.
    pub async fn seal(self) -> Result<u64, DiskError> {
        self.file.write(0, vec![frames::header(self.len); 2]).await?;
        self.sync().await?;
        Ok(self.len)
    }

    async fn append(&mut self, pieces: Vec<Bytes>) -> Result<(), DiskError> {
        let bytes: usize = pieces.iter().map(Bytes::len).sum();
        self.file.write(self.len, pieces).await?;
        self.len += bytes as u64;
        Ok(())
    }
}

fn temp_path(path: &str) -> String {
    format!("{path}.{TEMP_SUFFIX}")
}
