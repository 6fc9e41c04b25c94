//! A connection's replies, from its reading to its answering. Both are in one task, so the queue needs none
//! of a channel's atomic operations, which were a twentieth of a small request's cost.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use tokio::task::coop::consume_budget;

use crate::broker::api::Reply;

const MAX_WAITING: usize = 256;

#[derive(Default)]
pub struct Replies {
    waiting: RefCell<VecDeque<Reply>>,
    is_closed: Cell<bool>,
    /// It cannot be both full and empty, so only one side waits.
    waker: Cell<Option<Waker>>,
}

impl Replies {
    pub async fn room(&self) {
        self.until(|| self.waiting.borrow().len() < MAX_WAITING).await
    }

    pub fn push(&self, reply: Reply) {
        self.waiting.borrow_mut().push_back(reply);
        self.wake();
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.wake();
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.borrow().is_empty()
    }

    /// `None` once it is closed and empty.
    pub async fn pop(&self) -> Option<Reply> {
        self.until(|| !self.is_empty() || self.is_closed.get()).await;
        self.wake();
        self.waiting.borrow_mut().pop_front()
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        let waiting = poll_fn(|task| {
            if holds() {
                return Poll::Ready(());
            }
            self.waker.set(Some(task.waker().clone()));
            Poll::Pending
        });
        waiting.await;
        // A connection that always has more must still give way.
        consume_budget().await
    }

    fn wake(&self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}
