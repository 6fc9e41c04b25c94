//! What a seed does to the machine, and what must hold throughout.

mod clients;
mod damage;
pub mod faults;
mod log;
pub mod restarts;
mod rollback;
mod seeds;
mod topic;
mod transactions;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use tokio::time::Instant;

use self::faults::Weather;
use self::topic::Topic;
use self::transactions::Transactions;
use super::Machine;
use crate::kafka::protocol::ErrorCode;

type Verdict<T = ()> = Result<T, String>;

struct World {
    machine: Machine,
    topics: [Topic; 3],
    has_transactions: bool,
    transactions: Transactions,
    /// Of the life under way.
    weather: Cell<Weather>,
    has_had_io_errors: Cell<bool>,
    has_booted: Cell<bool>,
    /// Whether some batches are large enough to go straight to their segments.
    is_heavy: bool,
    began: Instant,
    /// How far the wall clock has jumped ahead by seconds, which a restart may take for downtime.
    gained_ms: Cell<i64>,
    /// Whether it has ever leapt by hours or more, which must age nothing.
    has_leapt: Cell<bool>,
    /// How many of its leaps went ahead. Each may time out the transactions that are open.
    leaps_ahead: Cell<u32>,
    /// A start stores the clock. Two leaps without one between them may cancel out unseen.
    may_leap: Cell<bool>,
    highest_leader_epoch: Cell<i32>,
    /// With their epochs, those that transactional ids have had.
    identities: RefCell<BTreeSet<(i64, i16)>>,
    producer_ids: RefCell<BTreeSet<i64>>,
    set_aside_bytes: Cell<u64>,
    serial: Cell<i64>,
}

impl World {
    /// By this clock, a record is at least as old as the broker can take it to be.
    fn age_ms(&self) -> i64 {
        self.began.elapsed().as_millis() as i64 + self.gained_ms.get()
    }

    fn next_serial(&self) -> i64 {
        self.serial.replace(self.serial.get() + 1)
    }

    /// Whether a request has worked. Only a failing disk excuses one that has not.
    fn has_worked(&self, what: &str, error: ErrorCode) -> Verdict<bool> {
        let is_excused = self.weather.get().excuses_anything();
        ensure(!error.is_error() || is_excused, format_args!("{what} failed with {error}"))?;
        Ok(!error.is_error())
    }
}

fn ensure(holds: bool, otherwise: impl Display) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.to_string()) }
}

fn text(error: impl Display) -> String {
    error.to_string()
}

fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

fn one_in(count: u32) -> bool {
    fastrand::u32(..count) == 0
}

async fn pause(most_ms: u64) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..=most_ms))).await;
}
