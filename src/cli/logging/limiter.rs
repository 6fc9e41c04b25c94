//! Holding back floods. Only so many lines of one kind are written in a window of time, and the rest
//! are counted.
//!
//! The limits on lines about clients are nested, so that a client which causes ever new lines uses
//! up only its own share. Nothing is remembered but for a line that is written, so the widest limit
//! bounds the memory too.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracing::{Level, Metadata};

use super::line::Line;

/// At most `max_lines` in a window may have the same values in all of `fields`.
struct Limit {
    max_lines: u64,
    fields: &'static [&'static str],
}

const fn limit(max_lines: u64, fields: &'static [&'static str]) -> Limit {
    Limit { max_lines, fields }
}

/// A refused client often retries without pause, and may make up a new client id each time. A
/// repeat may differ in its `why`, which can quote a size, and in its `port`.
const REFUSALS: &[Limit] = &[
    limit(1, &["address", "principal", "client_id", "message", "request", "error", "name"]),
    limit(20, &["address", "principal", "client_id"]),
    limit(100, &["address", "principal"]),
    limit(1000, &[]),
];
/// Each kind of change has its own limits, so that no flood of one kind hides another.
const ROUTINE_CHANGES: &[Limit] = &[
    limit(1000, &["message", "address", "principal", "client_id"]),
    limit(2000, &["message", "address", "principal"]),
    limit(10_000, &["message"]),
];
/// These are high, so that an operator's largest job is told in full.
const CHANGES: &[Limit] =
    &[limit(20_000, &["message", "address", "principal"]), limit(100_000, &["message"])];
/// Coordinators may expire thousands of groups at once.
const DECISIONS: &[Limit] = &[limit(100, &[])];
const WARNINGS: &[Limit] = &[limit(20, &[])];
/// This is high because each error may name a different file to restore.
const ERRORS: &[Limit] = &[limit(1000, &[])];

#[derive(Default)]
pub struct Limiter {
    /// A share is known by a hash of what its lines have in common. The hash has a random key, so
    /// that a client cannot pick another's share.
    hasher: RandomState,
    shares: Mutex<HashMap<u64, Share>>,
}

/// The lines of this window that count against one limit together.
#[derive(Default)]
struct Share {
    written: u64,
    left_out: u64,
    last_left_out: Option<Box<Line>>,
}

impl Limiter {
    /// Counts the line, and gives it back if it is to be written.
    pub fn admit(&self, origin: &Metadata<'_>, line: Line) -> Option<Line> {
        // The limits on clients are for a whole target. The others are for each place in the code.
        let (limits, callsite) = match (origin.target(), *origin.level()) {
            ("refusals", _) => (REFUSALS, None),
            ("routine changes", _) => (ROUTINE_CHANGES, None),
            ("changes", _) => (CHANGES, None),
            ("coordinator", _) => (DECISIONS, Some(origin.callsite())),
            (_, Level::WARN) => (WARNINGS, Some(origin.callsite())),
            (_, Level::ERROR) => (ERRORS, Some(origin.callsite())),
            _ => return Some(line),
        };
        let keys = Vec::from_iter(limits.iter().map(|Limit { fields, .. }| {
            let values = Vec::from_iter(fields.iter().map(|name| line.text_of(name)));
            self.hasher.hash_one((origin.target(), &callsite, values))
        }));
        let mut shares = self.shares();
        for (key, limit) in keys.iter().zip(limits) {
            if let Some(share) = shares.get_mut(key)
                && share.written >= limit.max_lines
            {
                share.left_out += 1;
                share.last_left_out = Some(line.into());
                return None;
            }
        }
        keys.into_iter().for_each(|key| shares.entry(key).or_default().written += 1);
        Some(line)
    }

    /// Starts the next window. Gives a line for each share that was exceeded in this one.
    pub fn end_window(&self) -> impl Iterator<Item = Line> + use<> {
        let shares = std::mem::take(&mut *self.shares()).into_values();
        shares.filter_map(|share| Some(share.last_left_out?.standing_for(share.left_out)))
    }

    fn shares(&self) -> MutexGuard<'_, HashMap<u64, Share>> {
        self.shares.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tracing::{Event, Subscriber};
    use tracing_subscriber::Layer;
    use tracing_subscriber::layer::{Context, SubscriberExt};

    use super::*;

    const FLOOD: u32 = 3000;

    #[derive(Clone, Default)]
    struct Rig {
        limiter: Arc<Limiter>,
        written: Arc<Mutex<Vec<Line>>>,
    }

    impl<S: Subscriber> Layer<S> for Rig {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            let admitted = self.limiter.admit(event.metadata(), Line::of(event));
            self.written.lock().unwrap().extend(admitted);
        }
    }

    impl Rig {
        /// How many of a flood of lines are written.
        fn flood(&self, log: fn(u32)) -> usize {
            let subscriber = tracing_subscriber::registry().with(self.clone());
            tracing::subscriber::with_default(subscriber, || (0..FLOOD).for_each(log));
            self.written.lock().unwrap().drain(..).count()
        }
    }

    fn refuse(address: u32, principal: &str, client_id: u32, name: u32) {
        tracing::warn!(target: "refusals", %address, principal, %client_id, %name, "refused");
    }

    #[test]
    fn each_flood_of_refusals_uses_up_only_its_own_share_and_all_of_it_is_counted() {
        let rig = Rig::default();
        assert_eq!(rig.flood(|_| refuse(0, "a", 0, 0)), 1);
        assert_eq!(rig.flood(|number| refuse(0, "a", 1, number)), 20);
        assert_eq!(rig.flood(|number| refuse(0, "b", number, 0)), 100);
        assert_eq!(rig.flood(|_| refuse(0, "a", 2, 0)), 1);
        assert_eq!(rig.flood(|_| refuse(1, "b", 0, 0)), 1);
        assert_eq!(rig.flood(|number| refuse(2 + number, "c", 0, 0)), 1000 - 123);

        assert!(rig.limiter.shares().len() <= 3001);
        let left_out: u64 = rig.limiter.shares().values().map(|share| share.left_out).sum();
        assert_eq!(1000 + left_out, 6 * u64::from(FLOOD));
        assert_eq!(rig.limiter.end_window().count(), 6);
        assert_eq!(rig.flood(|_| refuse(0, "a", 0, 0)), 1);
    }

    #[test]
    fn a_flood_of_one_change_hides_no_other_and_ends_with_its_last_value() {
        fn change(action: &str, client_id: &str, new: u32) {
            tracing::info!(target: "routine changes", new, client_id, "{action}");
        }
        let rig = Rig::default();
        assert_eq!(rig.flood(|number| change("set", "app", number)), 1000);
        let summaries = Vec::from_iter(rig.limiter.end_window().map(|line| line.to_text()));
        let summary = "INFO left out more like this: set new=2999 client_id=app left_out=2000";
        assert!(matches!(&summaries[..], [only] if only.ends_with(summary)), "{summaries:?}");

        assert_eq!(rig.flood(|number| change("set", "app", number)), 1000);
        assert_eq!(rig.flood(|number| change("set", "tool", number)), 1000);
        assert_eq!(rig.flood(|number| change("deleted", "app", number)), 1000);
    }
}
