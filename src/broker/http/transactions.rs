//! The metrics of transactions.

use super::PageSources;
use super::page::{Family, Page, families};
use crate::base::clock::{Clock, SystemClock};

families! {
    OPEN = Gauge("sapwood_transactions_open", "Transactions that have a partition, and have not yet been marked as ended in all.");
    OLDEST = Gauge("sapwood_transaction_oldest_age_seconds", "How long the oldest open transaction has held back a partition.");
    ENDED = Counter("sapwood_transactions_total", "Transactions that have ended.");
    TIMED_OUT = Counter("sapwood_transaction_timeouts_total", "Transactions that the broker has aborted for taking too long.");
}

pub fn add_to(page: &mut Page, sources: &PageSources) {
    page.add(OPEN, &[], sources.total(|stats| &stats.transactions.open));
    // The age comes from the partitions, so it also covers a transaction that no coordinator knows
    // of.
    let partitions = sources.catalog.topics().flat_map(|topic| &topic.partitions);
    let oldest = partitions.filter_map(|partition| partition.status.open_since()).min();
    let millis = oldest.map_or(0, |since| SystemClock.now().since(since).max(0));
    page.add(OLDEST, &[], millis as f64 / 1e3);
    let ended = |outcome: &'static str| [("outcome", outcome.into())];
    page.add(ENDED, &ended("committed"), sources.total(|stats| &stats.transactions.committed));
    page.add(ENDED, &ended("aborted"), sources.total(|stats| &stats.transactions.aborted));
    page.add(TIMED_OUT, &[], sources.total(|stats| &stats.transactions.timed_out));
}
