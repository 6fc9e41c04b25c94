//! A thread for compaction's work on records, which would otherwise hold up a shard's appends.

use std::sync::mpsc;

use tokio::sync::oneshot;

use crate::storage::StorageError;

/// Low enough to give way to a shard, and high enough to make progress beside a busy one.
const NICENESS: i32 = 10;

type Job = Box<dyn FnOnce() + Send>;

/// The default has no thread and does each job at once, so that a simulation replays exactly.
#[derive(Clone, Default)]
pub struct Worker(Option<mpsc::Sender<Job>>);

impl Worker {
    /// The thread ends when the last clone is dropped.
    pub fn start(name: String) -> std::io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::Builder::new().name(name).spawn(|| {
            // On Linux this applies to the calling thread alone.
            let _ = rustix::process::nice(NICENESS);
            jobs.into_iter().for_each(|job| job());
        })?;
        Ok(Self(Some(sender)))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, StorageError> {
        let Some(thread) = &self.0 else { return Ok(job()) };
        let (sender, receiver) = oneshot::channel();
        let _ = thread.send(Box::new(|| drop(sender.send(job()))));
        receiver.await.map_err(|_| StorageError::Closed)
    }
}
