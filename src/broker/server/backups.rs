//! Answering `sapwood backup`, which asks through the data directory: it locks a file, and writes a
//! number in it. So only someone who may write there can ask, and a backup that dies lets go.
//!
//! Also removing the earlier generations that come along when a backup is restored by a plain copy.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use crate::broker::shard::{Inboxes, Shard};
use crate::disk::{Lock, Mode, Volume};
use crate::storage::StorageError;
use crate::storage::layout::{BACKUP_LOCK, TRASH_DIR};
use crate::storage::offline::transfer::{GENERATIONS_DIR, Generation, LinkSnapshot};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const LONGEST_NUMBER: u64 = 20;

pub async fn attend(volume: Volume, inboxes: Inboxes) {
    let tidying = async {
        if let Err(error) = remove_earlier_generations(&volume, &inboxes).await {
            tracing::warn!("the earlier generations of the backup were not removed: {error}");
        }
    };
    tokio::join!(answer_requests(&volume, &inboxes), tidying);
}

/// Their links would keep the space of all that retention deletes. They go when the operator lifts the
/// hold on expiry, and never without that: the directory may be the backup itself.
async fn remove_earlier_generations(
    volume: &Volume,
    inboxes: &Inboxes,
) -> Result<(), StorageError> {
    let is_held = async || {
        let held = inboxes.ask(0, async |shard: Rc<Shard>| shard.catalog().expiry.hold.is_some());
        held.await.unwrap_or(true)
    };
    let was_held = is_held().await;
    let all = Generation::all_in(volume).await?;
    let [_, .., newest] = &all[..] else { return Ok(()) };
    let dir = volume.path(GENERATIONS_DIR);
    if !was_held {
        tracing::warn!(
            "{dir:?} has earlier generations of a backup; remove it to free their space"
        );
        return Ok(());
    }
    tracing::warn!(
        "{dir:?} has earlier generations of a backup; they go when the hold on expiry is lifted"
    );
    while is_held().await {
        sleep(LOOK_EVERY).await;
    }
    Generation::remove_before(volume, newest.number).await?;
    tracing::info!("removed the earlier generations in {dir:?}");
    Ok(())
}

async fn answer_requests(volume: &Volume, inboxes: &Inboxes) {
    // Made here, so that it is the daemon's user's. A number in it was for an earlier run, whose pins are gone.
    let _ = volume.write(BACKUP_LOCK, Default::default()).await;
    let release = async |pins: LinkSnapshot| {
        inboxes.unpin(pins).await;
        let _ = volume.remove_dir(&pins.dir()).await;
    };
    let mut serving = None;
    loop {
        sleep(LOOK_EVERY).await;
        let asked = request(volume).await;
        if asked == serving {
            continue;
        }
        if let Some(pins) = std::mem::replace(&mut serving, asked) {
            release(pins).await;
        }
        if let Some(pins) = asked
            && let Err(error) = answer(volume, inboxes, pins).await
        {
            tracing::warn!("a backup cannot be answered: {error}");
            release(pins).await;
        }
    }
}

async fn request(volume: &Volume) -> Option<LinkSnapshot> {
    Lock::is_held(&volume.path(BACKUP_LOCK)).then_some(())?;
    let file = volume.open(BACKUP_LOCK, Mode::BUFFERED).await.ok()?;
    let number = file.read(0..file.opened_len().min(LONGEST_NUMBER)).await.ok()?;
    str::from_utf8(&number).ok()?.parse().ok().map(LinkSnapshot)
}

async fn answer(
    volume: &Volume,
    inboxes: &Inboxes,
    pins: LinkSnapshot,
) -> Result<(), StorageError> {
    volume.create_dir(TRASH_DIR).await?;
    volume.create_dir(&pins.dir()).await?;
    let answer = match inboxes.pin(pins).await {
        Ok(true) => inboxes.count().to_string(),
        Ok(false) => String::new(),
        Err(error) => error.to_string(),
    };
    Ok(volume.replace(&pins.answer(), answer.into()).await?)
}
