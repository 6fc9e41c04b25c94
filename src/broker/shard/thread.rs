//! A shard's thread. It is pinned to one CPU, and has its own tokio runtime, ring and worker.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use core_affinity::CoreId;
use futures_util::FutureExt;
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};

use super::{ShardEnv, ShardInit, ShardSetError};
use crate::base::clock::SystemClock;
use crate::base::config::IoBackend;
use crate::base::worker::{Priority, Worker};
use crate::disk::{Blocking, Disk, FileLock, Uring};

/// The size of a shard's pool for blocking calls. It is enough for all the I/O that the shard's
/// readers and writers may have in flight together.
const POOL_THREADS: usize = 64;
/// This is longer than the allocator keeps a free page for reuse.
const RETURN_MEMORY_EVERY: Duration = Duration::from_secs(2);

/// Has the allocator give the system the pages that have been free for a while, and never ends. It
/// does that by itself only in the course of allocating, so a thread that has gone idle would stay
/// as large as it was at its busiest.
pub async fn return_freed_memory() {
    loop {
        tokio::time::sleep(RETURN_MEMORY_EVERY).await;
        mimalloc::collect(false);
    }
}

/// Starts the daemon's shards. The simulator runs its shards as tasks instead.
pub struct ShardLauncher {
    /// The CPUs to pin the shards to, in turn, or `None` to leave them unpinned.
    pub cpus: Option<Vec<usize>>,
    pub direct_io: bool,
    /// The rings hold this lock too, so that the next run can wait for a killed one's last writes.
    pub io_lock: FileLock,
}

impl ShardLauncher {
    pub fn launch(self: Arc<Self>, init: ShardInit) -> io::Result<JoinHandle<()>> {
        let name = format!("shard-{}", init.index);
        std::thread::Builder::new().name(name).spawn(move || self.run(init))
    }

    fn run(&self, init: ShardInit) {
        // The worker starts first, so that it is not pinned.
        let worker = Worker::start(&format!("cleaner-{}", init.index), Priority::Low);
        match worker.and_then(|worker| Ok((worker, self.pin_and_build_runtime(init.index)?))) {
            // Reporting the error needs no runtime, since the channel has room for it.
            Err(error) => init.run(Err(ShardSetError::Thread(error))).now_or_never().unwrap_or(()),
            Ok((worker, runtime)) => runtime.block_on(async {
                tokio::spawn(Blocking::keep_a_thread());
                tokio::spawn(return_freed_memory());
                let env = self.env(init.plan.config.io_backend, worker);
                init.run(env).await;
            }),
        }
    }

    fn pin_and_build_runtime(&self, index: usize) -> io::Result<LocalRuntime> {
        let unpinned = sched_getaffinity(None)?;
        if let Some(cpus) = &self.cpus
            && !core_affinity::set_for_current(CoreId { id: cpus[index % cpus.len()] })
        {
            return Err(io::Error::last_os_error());
        }
        Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(POOL_THREADS)
            .thread_name(format!("disk-{index}"))
            // The pool's threads would otherwise inherit the shard's one CPU. `core_affinity` can
            // only pin a thread, not give it several CPUs back.
            .on_thread_start(move || sched_setaffinity(None, &unpinned).unwrap_or(()))
            .build_local(LocalOptions::default())
    }

    /// Chooses the disk back end. Unless the settings insist on a ring, a refusal of one falls back
    /// to the thread pool.
    fn env(&self, backend: IoBackend, worker: Worker) -> Result<ShardEnv, ShardSetError> {
        let pool = Blocking::new(self.direct_io);
        let ring =
            (backend != IoBackend::Blocking).then(|| Uring::start(pool, Some(&self.io_lock)));
        let (disk, ring_refused): (Rc<dyn Disk>, _) = match ring.transpose() {
            Ok(Some(uring)) => (Rc::new(uring), None),
            Err(error) if backend == IoBackend::Uring => return Err(ShardSetError::Ring(error)),
            no_ring => (Rc::new(pool), no_ring.err()),
        };
        Ok(ShardEnv { disk, ring_refused, clock: Rc::new(SystemClock), worker })
    }
}
