//! The settings of transactions.

use std::time::Duration;

use super::ConfigValues;

#[derive(Clone, Copy)]
pub struct TransactionsConfig {
    pub max_timeout_ms: i32,
    /// How long a transactional id is remembered after its last transaction.
    pub id_expiry_ms: i64,
    pub expiry_check_interval: Duration,
    /// This and `topic_segment_bytes` are those of `__transaction_state`, when it is created.
    pub topic_partitions: usize,
    pub topic_segment_bytes: usize,
    /// `None` stands for a share of the broker's memory.
    pub memory_bytes: Option<usize>,
}

impl TransactionsConfig {
    pub(super) fn resolve(values: &ConfigValues) -> Self {
        let interval = values.millis("transaction.remove.expired.transaction.cleanup.interval.ms");
        Self {
            max_timeout_ms: values.get("transaction.max.timeout.ms"),
            id_expiry_ms: values.get("transactional.id.expiration.ms"),
            expiry_check_interval: interval,
            topic_partitions: values.get("transaction.state.log.num.partitions"),
            topic_segment_bytes: values.get("transaction.state.log.segment.bytes"),
            memory_bytes: values.optional("sapwood.transactions.memory.bytes"),
        }
    }
}
