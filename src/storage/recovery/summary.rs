//! What recovery did, as the log tells it.

use std::time::Duration;

use super::recovered::RecoveredPartition;
use crate::base::metrics::units::{Plural, Seconds};

/// Logs one line, unless the last run closed all of its partitions or left them at rest. Each loss
/// has already had a line of its own, or gets one when its partition is opened.
pub fn log_recovery(partitions: &[RecoveredPartition], took: Duration, set_aside_bytes: u64) {
    let unclosed = || partitions.iter().filter_map(|partition| partition.records_past_checkpoint);
    if unclosed().next().is_none() {
        return;
    }
    let live = || partitions.iter().filter(|partition| !partition.spec.is_deleted);
    tracing::info!(
        records_past_checkpoint = unclosed().sum::<i64>(),
        set_aside_bytes,
        partitions_damaged = live().filter(|partition| partition.is_damaged()).count(),
        partitions_offline = live().filter(|partition| partition.is_offline()).count(),
        "recovered {} that the last run did not close, in {}",
        Plural(unclosed().count(), "partition"),
        Seconds(took.as_secs_f64()),
    );
}
