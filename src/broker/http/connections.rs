//! The open HTTP connections. When they are too many or hold too much, the oldest is closed, so
//! that stalled clients keep out neither a scraper nor a health probe.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use tokio::task::{AbortHandle, spawn_local};

const MAX_CONNECTIONS: usize = 16;
const MAX_UNSENT_BYTES: usize = 128 << 20;

/// The size of the page that a connection is sending.
pub type UnsentBytes = Rc<Cell<usize>>;

/// Each connection's task and the size of its page, oldest first.
#[derive(Default)]
pub struct HttpConnections(RefCell<VecDeque<(AbortHandle, UnsentBytes)>>);

impl HttpConnections {
    /// Spawns the task that `serve` makes, after closing the oldest connection if there are too
    /// many.
    pub fn admit<F: Future<Output = ()> + 'static>(&self, serve: impl FnOnce(UnsentBytes) -> F) {
        let mut open = self.0.borrow_mut();
        let unsent = UnsentBytes::default();
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            open.pop_front().into_iter().for_each(|(oldest, _)| oldest.abort());
        }
        open.push_back((spawn_local(serve(unsent.clone())).abort_handle(), unsent));
    }

    /// Makes room for one more page of `bytes`, by closing the oldest connections that are still
    /// sending theirs.
    pub fn make_room(&self, bytes: usize) {
        let mut total = bytes;
        for (task, unsent) in self.0.borrow().iter().rev().filter(|(task, _)| !task.is_finished()) {
            total += unsent.get();
            if total > MAX_UNSENT_BYTES && unsent.get() > 0 {
                task.abort();
            }
        }
    }
}
