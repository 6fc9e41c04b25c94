//! A shard's thread: pinned, with a ring of its own.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;

use core_affinity::CoreId;
use futures_util::FutureExt;
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};

use super::{ShardEnv, ShardInit, ShardSetError};
use crate::base::clock::SystemClock;
use crate::base::config::IoBackend;
use crate::base::worker::{Priority, Worker};
use crate::disk::{Blocking, Disk, Lock, Uring};

/// Enough for the turns that a shard's readers and writers can hold together.
const POOL_THREADS: usize = 64;

pub struct Hardware {
    /// The CPUs to pin to, in turn.
    pub cpus: Option<Vec<usize>>,
    pub direct_io: bool,
    /// Held by the rings too, so that the next run can wait for a killed one's last writes.
    pub io_lock: Lock,
}

impl Hardware {
    pub fn launch(self: &Arc<Self>, seat: ShardInit) -> io::Result<JoinHandle<()>> {
        let (hardware, name) = (self.clone(), format!("shard-{}", seat.index));
        std::thread::Builder::new().name(name).spawn(move || hardware.run(seat))
    }

    fn run(&self, seat: ShardInit) {
        // The worker starts first, so that it is not pinned.
        let worker = Worker::start(&format!("cleaner-{}", seat.index), Priority::Low);
        match worker.and_then(|worker| Ok((worker, self.runtime(seat.index)?))) {
            Err(error) => seat.take(Err(ShardSetError::Thread(error))).now_or_never().unwrap_or(()),
            Ok((worker, runtime)) => runtime.block_on(async {
                tokio::spawn(Blocking::keep_a_thread());
                let site = self.disk(seat.plan.config.io_backend).map(|(disk, ring_refused)| {
                    ShardEnv { disk, ring_refused, clock: Rc::new(SystemClock), worker }
                });
                seat.take(site).await;
            }),
        }
    }

    fn runtime(&self, index: usize) -> io::Result<LocalRuntime> {
        let unpinned = sched_getaffinity(None)?;
        if let Some(cpus) = &self.cpus
            && !core_affinity::set_for_current(CoreId { id: cpus[index % cpus.len()] })
        {
            return Err(io::Error::last_os_error());
        }
        Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(POOL_THREADS)
            .thread_name(format!("disk-{}", index))
            // The pool's threads would otherwise inherit the shard's one CPU.
            .on_thread_start(move || sched_setaffinity(None, &unpinned).unwrap_or(()))
            .build_local(LocalOptions::default())
    }

    fn disk(&self, wanted: IoBackend) -> Result<(Rc<dyn Disk>, Option<io::Error>), ShardSetError> {
        let pool = Blocking::new(self.direct_io);
        if wanted == IoBackend::Blocking {
            return Ok((Rc::new(pool), None));
        }
        match Uring::start(pool, Some(&self.io_lock)) {
            Ok(uring) => Ok((Rc::new(uring), None)),
            Err(error) if wanted == IoBackend::Uring => Err(ShardSetError::Ring(error)),
            Err(error) => Ok((Rc::new(pool), Some(error))),
        }
    }
}
