//! Whose turn it is when memory has run out.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

/// Lets one through at a time: the longest waiting and the newest, by turns. So nobody waits for
/// ever, and a client that comes upon a crowd of stalled ones need not wait for them all to time out.
#[derive(Default)]
pub struct Turnstile(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    is_taken: bool,
    favours_newest: bool,
    waiting: VecDeque<oneshot::Sender<Turn>>,
}

/// Dropping it lets the next one through, on any thread.
pub struct Turn(Option<Arc<Turnstile>>);

impl Turnstile {
    pub fn is_taken(&self) -> bool {
        self.queue().is_taken
    }

    pub async fn enter(self: &Arc<Self>) -> Turn {
        let (sender, turn) = oneshot::channel();
        {
            let mut queue = self.queue();
            if !std::mem::replace(&mut queue.is_taken, true) {
                return Turn(Some(self.clone()));
            }
            queue.waiting.push_back(sender);
        }
        turn.await.expect("a waiter is dropped only once it has gone")
    }

    fn next_waiter(&self) -> Option<oneshot::Sender<Turn>> {
        let queue = &mut *self.queue();
        queue.favours_newest ^= true;
        let pop = if queue.favours_newest { VecDeque::pop_back } else { VecDeque::pop_front };
        let waiter = std::iter::from_fn(|| pop(&mut queue.waiting)).find(|it| !it.is_closed());
        queue.is_taken = waiter.is_some();
        waiter
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(turnstile) = self.0.take() else { return };
        while let Some(waiter) = turnstile.next_waiter() {
            match waiter.send(Self(Some(turnstile.clone()))) {
                Ok(()) => return,
                Err(mut unwanted) => drop(unwanted.0.take()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn it_serves_both_ends_of_the_queue_and_passes_over_those_who_have_gone() {
        let (turnstile, order) = (Arc::<Turnstile>::default(), RefCell::new(Vec::new()));
        let first = turnstile.enter().await;
        let waiters = join_all((0..5).map(async |number| {
            let _turn = turnstile.enter().await;
            order.borrow_mut().push(number);
        }));
        tokio::join!(waiters, async {
            assert!((0..2).all(|_| turnstile.enter().now_or_never().is_none()));
            drop(first);
        });
        assert_eq!((order.take(), turnstile.is_taken()), (vec![4, 0, 3, 1, 2], false));
    }
}
