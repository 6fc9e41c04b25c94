//! Which transactional ids a ListTransactions asks for.

use std::collections::BTreeSet;

use super::Transaction;
use super::stored::is_state;
use crate::base::Timestamp;
use crate::coordinator::regex::Regex;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::transactions::ListTransactionsRequest;

/// The conditions of one request. An empty set or a negative duration is no condition.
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

    pub(in crate::coordinator) fn matches(
        &self,
        id: &str,
        transaction: &Transaction,
        now: Timestamp,
    ) -> bool {
        let Transaction { state, producer, began, .. } = *transaction;
        (self.states.is_empty() || self.states.contains(state.name()))
            && (self.producer_ids.is_empty() || self.producer_ids.contains(&producer.id))
            && (self.longer_than_ms < 0 || now.since(began) > self.longer_than_ms)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(id))
    }
}
