//! A thread for CPU-heavy jobs that would otherwise hold up a shard or the control thread:
//! compaction's filtering of records, the hashing of passwords, and the making of HTTP pages.
//!
//! Blocking system calls do not come here. They need many threads at once, so `disk/blocking.rs`
//! makes them on tokio's pool.

use crossbeam_channel::Sender;
use tokio::sync::oneshot;

/// A thread this nice gets about a tenth of a CPU that it shares with a busy shard. It therefore
/// gives way to the shard, and still makes progress.
const LOW_PRIORITY_NICENESS: i32 = 10;

/// How a worker's thread competes with the shards for a CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    Normal,
    Low,
}

/// A handle on a thread that runs jobs one at a time, in the order in which they were given.
///
/// The default has no thread and runs each job at once, so that a simulation replays exactly.
#[derive(Clone, Default)]
pub struct Worker(Option<Sender<Box<dyn FnOnce() + Send>>>);

impl Worker {
    /// Starts the thread, which ends when the last clone of the handle is dropped. A thread
    /// inherits the CPUs of the one that starts it, so do not call this on a pinned thread.
    pub fn start(name: &str, priority: Priority) -> std::io::Result<Self> {
        // The queue needs no bound of its own, because each caller waits for its one job.
        let (sender, jobs) = crossbeam_channel::unbounded::<Box<dyn FnOnce() + Send>>();
        std::thread::Builder::new().name(name.into()).spawn(move || {
            if priority == Priority::Low {
                // On Linux this applies to the calling thread alone.
                let _ = rustix::process::nice(LOW_PRIORITY_NICENESS);
            }
            jobs.into_iter().for_each(|job| job());
        })?;
        Ok(Self(Some(sender)))
    }

    /// Runs `job` on the thread, and returns its result. If this future is dropped before the job
    /// has begun, the job is skipped, so that logins which have timed out cost no hashing.
    pub async fn execute<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let Some(queue) = &self.0 else { return job() };
        let (reply, result) = oneshot::channel();
        let _ = queue.send(Box::new(|| {
            if !reply.is_closed() {
                let _ = reply.send(job());
            }
        }));
        result.await.expect("the thread outlives its handles, unless a job has panicked")
    }

    /// Runs a short `job` that a client waits for. It goes to a thread of tokio's pool, so it has
    /// normal priority and waits for no other job. The pool serves the disk too, so the caller must
    /// keep such jobs few.
    pub async fn execute_urgently<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if self.0.is_none() {
            // Other tasks run meanwhile, as they would if there were a thread.
            tokio::task::yield_now().await;
            return job();
        }
        tokio::task::spawn_blocking(job).await.expect("the pool outlives its runtime's tasks")
    }
}

#[tokio::test]
async fn a_job_is_skipped_if_its_caller_has_gone_before_its_turn() {
    use futures_util::FutureExt;

    let worker = Worker::start("test", Priority::Normal).unwrap();
    let (release, released) = crossbeam_channel::bounded(0);
    let (ran, has_run) = crossbeam_channel::unbounded();
    let mut ahead = std::pin::pin!(worker.execute(move || released.recv()));
    assert_eq!(ahead.as_mut().now_or_never(), None);
    // This queues the job, and drops its future.
    assert_eq!(worker.execute(move || ran.send(())).now_or_never(), None);
    release.send(()).unwrap();
    assert_eq!((ahead.await, worker.execute(|| 7).await), (Ok(()), 7));
    assert!(has_run.is_empty());
}
