//! The control thread's part in expiry: telling the operator of a hold or a jump of the clock, and
//! storing the expiry clock for the next start.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::base::clock::Clock;
use crate::base::expiry::{ExpiryClock, Hold, JumpDetector, MIN_JUMP_MS};
use crate::catalog::Catalog;

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// The next start counts the time since the last store as downtime, so this must be well under the
/// downtime that it trusts.
const STORE_EVERY: Duration = Duration::from_secs(600);
/// How much of a small lag is removed at each check. It comes to 86 seconds a day, which is more
/// than any working clock drifts.
const LAG_REDUCTION_MS: i64 = 1;

/// Checks the clock once a second, for as long as the broker runs.
pub async fn watch_clock(expiry: Arc<ExpiryClock>, clock: Rc<dyn Clock>, catalog: Catalog) {
    let mut jumps = JumpDetector::new(&*clock);
    let mut reason = None;
    let mut stored_lag_ms = expiry.state(&*clock).lag_ms;
    let mut store_at = Instant::now() + STORE_EVERY;
    loop {
        if let Some(jump_ms) = jumps.detect_jump(&*clock) {
            let direction = if jump_ms > 0 { "ahead" } else { "back" };
            let seconds = (jump_ms.abs() + 500) / 1000;
            tracing::warn!(
                "the system clock has jumped {direction} by {seconds} s; expiry goes by the time \
                 that has really passed"
            );
            store_at = Instant::now();
        }
        expiry.reduce_small_lag(&*clock, LAG_REDUCTION_MS);
        let state = expiry.state(&*clock);
        if std::mem::replace(&mut reason, state.reason()) != reason {
            announce(reason);
        }
        let is_due =
            store_at <= Instant::now() || (state.lag_ms - stored_lag_ms).abs() >= MIN_JUMP_MS;
        // The catalog logs a failure, and the next check tries again.
        if is_due && catalog.change(move |draft| draft.store_expiry_clock(state)).await.is_ok() {
            expiry.note_stored(state);
            stored_lag_ms = state.lag_ms;
            store_at = Instant::now() + STORE_EVERY;
        }
        sleep(CHECK_EVERY).await;
    }
}

fn announce(reason: Option<Hold>) {
    match reason.map(Hold::explanation) {
        Some(why) => tracing::warn!(
            "expiry is on hold: {why}. `sapwood retention resume` says what would go, and lifts the hold"
        ),
        None => tracing::info!("the hold on expiry is lifted"),
    }
}
