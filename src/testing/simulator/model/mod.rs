//! The model: what the clients have been promised, and the checks that the broker keeps to it.
//!
//! A seed is a series of *runs*, each from a boot to a stop, a kill or a power cut. The order in
//! which the model draws random numbers is part of what a seed means, so a change to it changes
//! every seed.

mod clients;
mod damage;
pub mod faults;
mod log;
pub mod restarts;
mod rollback;
mod seeds;
mod silent_producers;
mod topic;
mod transactions;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use self::clients::Partition;
use self::faults::FaultMode;
use self::topic::Topic;
use self::transactions::Transactions;
use super::Machine;
use crate::kafka::protocol::ErrorCode;

/// The result of a check. An error describes a violation of the model.
type Verdict<T = ()> = Result<T, String>;

/// The machine and the model's state, which both outlast the broker's runs.
struct World {
    machine: Machine,
    topics: [Topic; 3],
    has_transactions: bool,
    transactions: Transactions,
    /// The faults that are injected in the current run.
    faults: Cell<FaultMode>,
    has_had_io_errors: Cell<bool>,
    has_booted: Cell<bool>,
    /// Whether some batches are large enough to go straight to their segments.
    is_heavy: bool,
    began: Instant,
    /// How far the wall clock has jumped ahead by seconds, which a restart may take for downtime.
    gained_ms: Cell<i64>,
    /// Whether the wall clock has ever leapt by hours or more, which must age nothing.
    has_leapt: Cell<bool>,
    /// How many of those leaps went ahead. Each may time out the transactions that are open.
    leaps_ahead: Cell<u32>,
    /// Whether the broker has started, and so stored the clock, since the last leap. Two leaps
    /// without a start between them could cancel out unseen.
    may_leap: Cell<bool>,
    highest_leader_epoch: Cell<i32>,
    /// The producer ids and epochs that have been given to transactional ids.
    identities: RefCell<BTreeSet<(i64, i16)>>,
    /// The producer ids that have been given to idempotent producers.
    producer_ids: RefCell<BTreeSet<i64>>,
    /// The bytes that recoveries have said that they set aside.
    set_aside_bytes: Cell<u64>,
    serial: Cell<i64>,
}

impl World {
    /// The time since the seed began. By this clock, a record is at least as old as the broker can
    /// take it to be.
    fn age_ms(&self) -> i64 {
        self.began.elapsed().as_millis() as i64 + self.gained_ms.get()
    }

    /// Returns a number that has not been returned before.
    fn next_serial(&self) -> i64 {
        self.serial.replace(self.serial.get() + 1)
    }

    /// The partitions of all the topics that exist now.
    fn partitions(&self) -> Vec<Rc<Partition>> {
        self.topics.iter().flat_map(|topic| topic.partitions.borrow().clone()).collect()
    }

    /// Returns whether a request has worked. A failure is a violation unless the injected faults
    /// excuse it.
    fn has_worked(&self, what: &str, error: ErrorCode) -> Verdict<bool> {
        let is_excused = self.faults.get().excuses_anything();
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

/// Sleeps for a random time of up to `most_ms`.
async fn pause(most_ms: u64) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..=most_ms))).await;
}
