//! Answering `sapwood backup`, which asks through the data directory: it locks a file, and writes a
//! number in it. So only someone who may write there can ask, and a backup that dies lets go.

use std::time::Duration;

use tokio::time::sleep;

use crate::disk::{Lock, Mode, Volume};
use crate::shard::Inboxes;
use crate::storage::StorageError;
use crate::storage::layout::{BACKUP_LOCK, TRASH_DIR};
use crate::storage::transfer::Pins;

const LOOK_EVERY: Duration = Duration::from_millis(200);
const LONGEST_NUMBER: u64 = 20;

pub async fn attend(volume: Volume, inboxes: Inboxes) {
    // Made here, so that it is the daemon's user's. A number in it was for an earlier run, whose pins are gone.
    let _ = volume.write(BACKUP_LOCK, Default::default()).await;
    let release = async |pins: Pins| {
        inboxes.unpin(pins).await;
        let _ = volume.remove_dir(&pins.dir()).await;
    };
    let mut serving = None;
    loop {
        sleep(LOOK_EVERY).await;
        let asked = request(&volume).await;
        if asked == serving {
            continue;
        }
        if let Some(pins) = std::mem::replace(&mut serving, asked) {
            release(pins).await;
        }
        if let Some(pins) = asked
            && let Err(error) = answer(&volume, &inboxes, pins).await
        {
            tracing::warn!("a backup cannot be answered: {error}");
            release(pins).await;
        }
    }
}

async fn request(volume: &Volume) -> Option<Pins> {
    Lock::is_held(&volume.path(BACKUP_LOCK)).then_some(())?;
    let file = volume.open(BACKUP_LOCK, Mode::BUFFERED).await.ok()?;
    let number = file.read(0..file.opened_len().min(LONGEST_NUMBER)).await.ok()?;
    str::from_utf8(&number).ok()?.parse().ok().map(Pins)
}

async fn answer(volume: &Volume, inboxes: &Inboxes, pins: Pins) -> Result<(), StorageError> {
    volume.create_dir(TRASH_DIR).await?;
    volume.create_dir(&pins.dir()).await?;
    let answer = match inboxes.pin(pins).await {
        Ok(true) => inboxes.count().to_string(),
        Ok(false) => String::new(),
        Err(error) => error.to_string(),
    };
    Ok(volume.replace(&pins.answer(), answer.into()).await?)
}
