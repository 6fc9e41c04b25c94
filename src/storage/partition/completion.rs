//! How the outcomes of a request's appends find their way back together.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::oneshot;

use crate::base::{Offset, Timestamp};
use crate::storage::{AppendError, StorageError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    /// The broker's time, on a topic that uses it.
    pub log_append_time: Timestamp,
    pub log_start: Offset,
}

pub type Outcome = Result<Appended, AppendError>;

/// Sends its outcomes, in the order of their receipts, once it and every receipt are gone.
pub struct AppendCompletions(Rc<Group>);

struct Group {
    /// `None` until settled, so that a receipt that is merely dropped acknowledges nothing.
    outcomes: RefCell<Vec<Option<Outcome>>>,
    reply: Option<oneshot::Sender<Vec<Outcome>>>,
}

pub struct AppendCompletion {
    group: Rc<Group>,
    slot: usize,
}

impl AppendCompletions {
    pub fn new(expected: usize, reply: oneshot::Sender<Vec<Outcome>>) -> Self {
        let outcomes = RefCell::new(Vec::with_capacity(expected));
        Self(Rc::new(Group { outcomes, reply: Some(reply) }))
    }

    pub fn issue(&self) -> AppendCompletion {
        let mut outcomes = self.0.outcomes.borrow_mut();
        outcomes.push(None);
        AppendCompletion { group: self.0.clone(), slot: outcomes.len() - 1 }
    }
}

impl AppendCompletion {
    pub fn settle(self, outcome: Outcome) {
        self.group.outcomes.borrow_mut()[self.slot] = Some(outcome);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let or_closed = |it: Option<_>| it.unwrap_or_else(|| Err(StorageError::Closed.into()));
        if let Some(reply) = self.reply.take() {
            let _ = reply.send(self.outcomes.take().into_iter().map(or_closed).collect());
        }
    }
}
