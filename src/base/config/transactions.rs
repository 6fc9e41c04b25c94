//! The settings of transactions.

use std::time::Duration;

use super::Values;

#[derive(Clone, Copy)]
pub struct TransactionsConfig {
    pub max_timeout_ms: i32,
    pub id_expiry_ms: i64,
    pub expiry_check_interval: Duration,
    pub topic_partitions: usize,
    pub topic_segment_bytes: usize,
    pub memory_bytes: usize,
}

impl TransactionsConfig {
    pub(super) fn resolve(values: &Values) -> Self {
        let check_ms = values.get("transaction.remove.expired.transaction.cleanup.interval.ms");
        Self {
            max_timeout_ms: values.get("transaction.max.timeout.ms"),
            id_expiry_ms: values.get("transactional.id.expiration.ms"),
            expiry_check_interval: Duration::from_millis(check_ms),
            topic_partitions: values.get("transaction.state.log.num.partitions"),
            topic_segment_bytes: values.get("transaction.state.log.segment.bytes"),
            memory_bytes: values.get("sapwood.transactions.memory.bytes"),
        }
    }
}
