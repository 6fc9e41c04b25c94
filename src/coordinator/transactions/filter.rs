//! Which transactional ids a ListTransactions asks for.

use std::collections::BTreeSet;

use super::stored::is_state;
use super::transaction::Transaction;
use crate::base::Timestamp;
use crate::coordinator::Regex;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::transactions::ListTransactionsRequest;

/// An empty set lets all through.
pub struct Filter {
    states: BTreeSet<String>,
    producer_ids: BTreeSet<i64>,
    longer_than_ms: i64,
    pattern: Option<Regex>,
}

impl Filter {
    pub fn new(request: ListTransactionsRequest) -> Result<Self, ErrorCode> {
        let pattern = request.pattern.filter(|text| !text.is_empty());
        let pattern = pattern.map(|text| Regex::compile(&text)).transpose();
        Ok(Self {
            states: request.states.into_iter().collect(),
            producer_ids: request.producer_ids.into_iter().collect(),
            longer_than_ms: request.longer_than_ms,
            pattern: pattern.map_err(|_| ErrorCode::INVALID_REGULAR_EXPRESSION)?,
        })
    }

    pub fn unknown_states(&self) -> Vec<String> {
        self.states.iter().filter(|name| !is_state(name)).cloned().collect()
    }

    pub(super) fn passes(&self, id: &str, transaction: &Transaction, now: Timestamp) -> bool {
        (self.states.is_empty() || self.states.contains(transaction.state.name()))
            && (self.producer_ids.is_empty()
                || self.producer_ids.contains(&transaction.producer.id))
            && (self.longer_than_ms < 0 || now.since(transaction.began) > self.longer_than_ms)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(id))
    }
}
