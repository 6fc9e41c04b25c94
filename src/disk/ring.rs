//! Drives one io_uring from a tokio task, beside the sockets on the same thread.
//!
//! Entries are submitted by an ordinary task, so whatever the ready tasks queue goes in one system
//! call, and a thread that never parks still submits. Completions wake it through epoll.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use io_uring::{IoUring, opcode, squeue};
use rustix::io::Errno;
use slab::Slab;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, oneshot};

/// The size of the submission queue. It is also the most operations in flight, so the completion
/// queue cannot overflow. The ring takes about 32 KiB of the memlock limit.
const ENTRIES: usize = 256;
/// How long to wait when the kernel has no memory for a submission.
const RETRY_AFTER: Duration = Duration::from_millis(1);

pub struct Ring {
    state: RefCell<State>,
    /// Wakes the task when an entry has been queued.
    queued: Notify,
}

/// The callback that takes an operation's result. It owns the memory that the entry points to.
type OnComplete = Box<dyn FnOnce(i32)>;

struct State {
    ring: IoUring,
    /// Entries that have not been given to the kernel yet.
    waiting: VecDeque<(squeue::Entry, OnComplete)>,
    /// The callbacks of submitted entries. An entry's `user_data` is its key here.
    in_flight: Slab<OnComplete>,
}

impl Ring {
    /// Sets up a ring and spawns its task. The kernel keeps `held` open until the ring's last
    /// operation has ended, even if the process is killed first.
    pub fn start(held: Option<BorrowedFd<'_>>) -> io::Result<Rc<Self>> {
        // Before Linux 5.19 the flag is unknown, and completions interrupt the thread instead.
        let ring = IoUring::builder().setup_coop_taskrun().build(ENTRIES as u32);
        let ring = ring.or_else(|_| IoUring::new(ENTRIES as u32))?;
        let mut probe = io_uring::Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::Read::CODE) || !probe.is_supported(opcode::Fallocate::CODE) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        if let Some(held) = held {
            ring.submitter().register_files(&[held.as_raw_fd()])?;
        }
        // A policy may allow the set-up and forbid entering.
        ring.submit()?;

        // SAFETY: the ring is open during the borrow, and the `AsyncFd` owns the copy.
        let completions = unsafe {
            let copy = BorrowedFd::borrow_raw(ring.as_raw_fd()).try_clone_to_owned()?;
            AsyncFd::register_with_interest(copy, Interest::READABLE)?
        };
        let state = State { ring, waiting: VecDeque::new(), in_flight: Slab::new() };
        let ring = Rc::new(Self { state: RefCell::new(state), queued: Notify::new() });
        tokio::task::spawn_local(ring.clone().drive(completions));
        Ok(ring)
    }

    /// Runs `entry`, and gives `owned` back with the kernel's answer. The outer error is for a ring
    /// that was closed first.
    ///
    /// # Safety
    ///
    /// `owned` must keep the entry's descriptor open and its memory in place, even when moved.
    pub unsafe fn run<T: 'static>(
        &self,
        entry: squeue::Entry,
        owned: T,
    ) -> impl Future<Output = io::Result<(Result<usize, Errno>, T)>> + use<T> {
        let (sender, receiver) = oneshot::channel();
        let on_complete = Box::new(move |result: i32| {
            let count = usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result));
            let _ = sender.send((count, owned));
        });
        self.state.borrow_mut().waiting.push_back((entry, on_complete));
        self.queued.notify_one();
        async { receiver.await.map_err(|_| io::Error::other("the ring was closed")) }
    }

    /// The ring's task, which sleeps until an entry is queued or an operation completes.
    async fn drive(self: Rc<Self>, completions: AsyncFd<OwnedFd>) {
        loop {
            let submitted = self.state.borrow_mut().submit_and_reap();
            if submitted.is_err() {
                tokio::time::sleep(RETRY_AFTER).await;
                continue;
            }
            tokio::select! {
                biased;
                Ok(mut ready) = completions.readable() => ready.clear_ready(),
                () = self.queued.notified() => {}
            }
        }
    }
}

impl State {
    /// Submits and reaps until there is nothing more that can be submitted.
    fn submit_and_reap(&mut self) -> io::Result<()> {
        loop {
            self.reap();
            let mut submissions = self.ring.submission();
            let room = (ENTRIES - self.in_flight.len()).min(self.waiting.len());
            for (entry, on_complete) in self.waiting.drain(..room) {
                let entry = entry.user_data(self.in_flight.insert(on_complete) as u64);
                // SAFETY: by the contract of `run`, `on_complete` keeps the entry valid, and it
                // stays in `in_flight` until the completion has been seen.
                unsafe { submissions.push(&entry) }.expect("the queue holds all that is in flight");
            }
            if submissions.is_empty() {
                return Ok(());
            }
            drop(submissions);
            self.ring.submit()?;
        }
    }

    /// Runs the callback of each operation that has completed.
    fn reap(&mut self) {
        for completion in self.ring.completion() {
            self.in_flight.remove(completion.user_data() as usize)(completion.result());
        }
    }
}

impl Drop for State {
    /// Waits for the operations in flight, since the kernel may still be using their buffers. If it
    /// cannot wait, it leaks them.
    fn drop(&mut self) {
        while !self.in_flight.is_empty() {
            match self.ring.submit_and_wait(1) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                    return std::mem::forget(std::mem::take(&mut self.in_flight));
                }
                _ => self.reap(),
            }
        }
        // Closing a ring lets go of its files only later, which would keep the filesystem busy.
        let _ = self.ring.submitter().unregister_files();
    }
}
