//! Expiry of the files that recovery and repair have set aside. They hold records, so they may not
//! outlive their topic's retention, or their topic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::base::Uuid;
use crate::base::clock::{Clock, SystemClock};
use crate::base::config::LogConfig;
use crate::base::expiry::ExpiryClock;
use crate::base::metrics::units::Seconds;
use crate::catalog::Snapshot;
use crate::disk::Volume;
use crate::storage::{FIRST_CHECK_AFTER, StorageError, aside};

/// The longest that a file is kept if it names no topic that exists, because it is garbled or its
/// topics have been deleted.
const UNKNOWN_LIFETIME_MS: i64 = 7 * 86_400_000;

/// By path, the topics whose records a file may hold, and when the file was first seen.
type SeenFiles = BTreeMap<String, (FxHashSet<Uuid>, Instant)>;

/// Removes the files as they expire. Files are set aside only while the broker is stopped or
/// starting, so this ends when they have all gone.
pub async fn run(
    volume: Volume,
    catalogs: watch::Receiver<Arc<Snapshot>>,
    expiry: Arc<ExpiryClock>,
    check_interval: Duration,
) {
    let mut seen = SeenFiles::new();
    let mut pause = check_interval.min(FIRST_CHECK_AFTER);
    loop {
        let catalog = catalogs.borrow().clone();
        match check(&volume, &catalog, &expiry, &mut seen).await {
            Ok(0) => return,
            Ok(_) => {}
            Err(error) => tracing::warn!("files that were set aside cannot expire: {error}"),
        }
        sleep(std::mem::replace(&mut pause, check_interval)).await;
    }
}

/// Logs when a file will expire on first seeing it, and removes it no sooner than at the next
/// check. Returns how many files there were.
async fn check(
    volume: &Volume,
    catalog: &Snapshot,
    expiry: &ExpiryClock,
    seen: &mut SeenFiles,
) -> Result<usize, StorageError> {
    let files = aside::list(volume, SystemClock.now()).await?;
    for file in &files {
        let path = volume.path(&file.path);
        let now = expiry.now(&SystemClock);
        if let Some((topics, seen_at)) = seen.get(&file.path) {
            // The expiry clock may lag, so the time since the file was first seen counts too.
            let age_ms = now.age_ms(file.date).max(seen_at.elapsed().as_millis() as i64);
            if !now.is_held() && lifetime_ms(catalog, topics).is_some_and(|ms| age_ms > ms) {
                volume.remove(&file.path).await?;
                tracing::info!("removed {path:?}, whose records have expired");
            }
            continue;
        }
        let known = catalog.topics().map(|topic| topic.id).collect();
        let topics = file.topics(volume, &known).await?;
        if let Some(lifetime_ms) = lifetime_ms(catalog, &topics) {
            let left_ms = lifetime_ms.saturating_sub(SystemClock.now().since(file.date)).max(0);
            let left = Seconds(left_ms as f64 / 1000.0);
            tracing::info!(
                "{path:?} expires with its topic's records, in {left}; copy it to keep it"
            );
        }
        seen.insert(file.path.clone(), (topics, Instant::now()));
    }
    Ok(files.len())
}

/// The longest that any of `topics` keeps a record, or `None` if that is for ever. A compacted
/// topic counts with the broker's default retention, since its deleted keys must go too.
fn lifetime_ms(catalog: &Snapshot, topics: &FxHashSet<Uuid>) -> Option<i64> {
    let default = LogConfig::with_delete_policy(&catalog.defaults).retention_ms;
    if topics.is_empty() {
        return Some(default.unwrap_or(i64::MAX).min(UNKNOWN_LIFETIME_MS));
    }
    let lifetimes = topics.iter().map(|id| match catalog.topic_by_id(*id) {
        Some(topic) if topic.config.delete => topic.config.retention_ms,
        Some(_) => default,
        None => Some(0),
    });
    lifetimes.collect::<Option<Vec<_>>>()?.into_iter().max()
}
