//! Tells the connections of one user that the user has changed, and wakes no others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::SetOnce;

/// A signal for each user who has logged in since last being changed. A connection takes the lock
/// once when it logs in, and again only if its user changes.
#[derive(Default)]
pub struct UserWatchers(Mutex<HashMap<String, Arc<SetOnce<()>>>>);

impl UserWatchers {
    /// Returns a future that ends at the first [`Self::wake`] for `user` after this call.
    pub fn next_change(&self, user: &str) -> impl Future<Output = ()> + use<> {
        let signal = self.signals().entry(user.into()).or_default().clone();
        async move { *signal.wait().await }
    }

    pub fn wake(&self, user: &str) {
        let signal = self.signals().remove(user);
        signal.into_iter().for_each(|signal| _ = signal.set(()));
    }

    fn signals(&self) -> MutexGuard<'_, HashMap<String, Arc<SetOnce<()>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[test]
fn a_change_wakes_all_who_watch_that_user_once_and_nobody_else() {
    use futures_util::FutureExt;

    let watchers = UserWatchers::default();
    let waiting = ["ann", "ann", "bob"].map(|user| watchers.next_change(user));
    watchers.wake("ann");
    assert_eq!(waiting.map(|change| change.now_or_never().is_some()), [true, true, false]);
    assert_eq!(watchers.next_change("ann").now_or_never(), None);
}
