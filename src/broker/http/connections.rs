//! The open HTTP connections. When they are too many or hold too much, the oldest is closed, so
//! that stalled clients keep out neither a scraper nor a health probe.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use tokio::task::{AbortHandle, spawn_local};

const MAX_CONNECTIONS: usize = 16;
const MAX_UNSENT_BYTES: usize = 128 << 20;

/// The size of the page that a connection is sending.
pub type Unsent = Rc<Cell<usize>>;

#[derive(Default)]
pub struct HttpConnections(RefCell<VecDeque<(AbortHandle, Unsent)>>);

impl HttpConnections {
    pub fn admit<F: Future<Output = ()> + 'static>(&self, serve: impl FnOnce(Unsent) -> F) {
        let (mut open, unsent) = (self.0.borrow_mut(), Unsent::default());
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            open.pop_front().into_iter().for_each(|(oldest, _)| oldest.abort());
        }
        open.push_back((spawn_local(serve(unsent.clone())).abort_handle(), unsent));
    }

    /// For one more page.
    pub fn make_room(&self, bytes: usize) {
        let mut total = bytes;
        for (task, unsent) in self.0.borrow().iter().rev().filter(|(it, _)| !it.is_finished()) {
            total += unsent.get();
            if total > MAX_UNSENT_BYTES && unsent.get() > 0 {
                task.abort();
            }
        }
    }
}
