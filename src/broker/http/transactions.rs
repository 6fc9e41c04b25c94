//! The metrics of transactions.

use super::Sources;
use super::page::Kind::{Counter, Gauge};
use super::page::{Family, Page};
use crate::base::Timestamp;
use crate::base::clock::{Clock, SystemClock};
use crate::base::metrics::{Count, TransactionStats};

#[rustfmt::skip]
mod families {
    use super::*;

    pub const OPEN: Family = Family("sapwood_transactions_open", Gauge, "Transactions that have a partition, and have not yet been marked as ended in all.");
    pub const OLDEST: Family = Family("sapwood_transaction_oldest_age_seconds", Gauge, "How long the oldest open transaction has held back a partition.");
    pub const ENDED: Family = Family("sapwood_transactions_total", Counter, "Transactions that have ended.");
    pub const TIMED_OUT: Family = Family("sapwood_transaction_timeouts_total", Counter, "Transactions that the broker has aborted for taking too long.");
}
use families::*;

pub fn add_to(page: &mut Page, sources: &Sources) {
    let total = |count: fn(&TransactionStats) -> &Count| -> u64 {
        sources.stats().map(|it| count(&it.transactions).get()).sum()
    };
    page.add(OPEN, &[], total(|it| &it.open));
    // The partitions tell this, so it also covers one that no coordinator knows of.
    let partitions = sources.catalog.topics().flat_map(|topic| &topic.partitions);
    let oldest = partitions.map(|it| it.stats.open_since.get()).filter(|since| *since > 0).min();
    let millis = oldest.map_or(0, |since| SystemClock.now().since(Timestamp(since as i64)).max(0));
    page.add(OLDEST, &[], millis as f64 / 1e3);
    page.add(ENDED, &[("outcome", "committed".into())], total(|it| &it.committed));
    page.add(ENDED, &[("outcome", "aborted".into())], total(|it| &it.aborted));
    page.add(TIMED_OUT, &[], total(|it| &it.timed_out));
}
