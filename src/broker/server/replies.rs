//! The queue of replies from a connection's reading loop to its writing loop.
//!
//! Both loops are in one task, so the queue needs none of a channel's atomic operations, which were
//! a twentieth of a small request's cost.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use tokio::task::coop::consume_budget;

use crate::broker::api::Reply;

/// With this many replies waiting, the connection reads no more requests.
const MAX_WAITING: usize = 256;
/// An idle connection keeps room for this many replies.
const IDLE_CAPACITY: usize = 64;

#[derive(Default)]
pub struct ReplyQueue {
    waiting: RefCell<VecDeque<Reply>>,
    /// Replies that are waiting, plus the one that has been popped and is still being awaited.
    unanswered: Cell<usize>,
    is_closed: Cell<bool>,
    /// The waker of the connection's task, while either of its loops is waiting.
    waker: Cell<Option<Waker>>,
}

impl ReplyQueue {
    /// Waits until another reply may be pushed.
    pub async fn room(&self) {
        self.wait_until(|| self.waiting.borrow().len() < MAX_WAITING).await
    }

    pub fn push(&self, reply: Reply) {
        assert!(!self.is_closed.get());
        self.waiting.borrow_mut().push_back(reply);
        self.unanswered.update(|count| count + 1);
        self.wake();
    }

    /// Says that no more replies will be pushed.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.wake();
    }

    /// Records that the reply which was popped last has produced its response.
    pub fn note_answered(&self) {
        self.unanswered.update(|count| count - 1);
        assert_eq!(self.unanswered.get(), self.waiting.borrow().len());
        if self.unanswered.get() == 0 {
            self.waiting.borrow_mut().shrink_to(IDLE_CAPACITY);
        }
        self.wake();
    }

    /// Waits until one more reply has produced its response.
    pub async fn next_answer(&self) {
        let before = self.unanswered.get();
        self.wait_until(|| self.unanswered.get() < before).await
    }

    /// Whether a waiting reply [is large](Reply::is_large).
    pub fn has_large(&self) -> bool {
        self.waiting.borrow().iter().any(Reply::is_large)
    }

    /// The memory of the waiting replies' requests.
    pub fn waiting_bytes(&self) -> usize {
        self.waiting.borrow().iter().map(|reply| reply.charged_bytes).sum()
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered.get()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.borrow().is_empty()
    }

    /// Waits for the oldest reply. Returns `None` once the queue is closed and empty.
    pub async fn pop(&self) -> Option<Reply> {
        self.wait_until(|| !self.is_empty() || self.is_closed.get()).await;
        self.wake();
        self.waiting.borrow_mut().pop_front()
    }

    async fn wait_until(&self, condition: impl Fn() -> bool) {
        let waiting = poll_fn(|task| {
            if condition() {
                return Poll::Ready(());
            }
            self.waker.set(Some(task.waker().clone()));
            Poll::Pending
        });
        waiting.await;
        // A connection that always has more to do must still yield to the shard's other tasks.
        consume_budget().await
    }

    fn wake(&self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}
