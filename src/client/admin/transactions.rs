//! What the coordinators know of transactions: lists and describes them, and has one aborted.

use std::collections::BTreeMap;

use super::leaders::Led;
use super::{Admin, TIMEOUT_MS, Target};
use crate::base::Timestamp;
use crate::base::config::Endpoint;
use crate::client::brokers::{Brokers, endpoint_of};
use crate::client::{ClientError, Result};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::find_coordinator::TRANSACTION;
use crate::kafka::protocol::messages::transactions::*;
use crate::security::acl::WILDCARD;

const STATE_TOPIC: &str = "__transaction_state";
/// A description holds every partition of its transaction, so this bounds the size of a response.
const IDS_PER_DESCRIBE: usize = 1000;

/// A transactional id, and its latest transaction.
pub struct Transaction {
    pub described: DescribedTransaction,
    /// The broker that coordinates it.
    pub node_id: i32,
}

impl Transaction {
    /// When the transaction began, unless it has ended.
    pub fn open_since(&self) -> Option<Timestamp> {
        let state = &self.described.state;
        Some(self.described.began).filter(|_| state == "Ongoing" || state.starts_with("Prepare"))
    }

    /// The partitions that the coordinator has yet to write a marker to.
    pub fn partitions(&self) -> impl Iterator<Item = (&str, i32)> {
        let topics = self.described.topics.iter();
        topics.flat_map(|topic| topic.partitions.iter().map(|index| (&*topic.name, *index)))
    }
}

impl Admin {
    /// Returns the transactions in these states and of these producers, by transactional id, and
    /// the errors of the brokers whose transactions are missing. An empty list stands for all.
    pub async fn list_transactions(
        &mut self,
        states: Vec<String>,
        producer_ids: Vec<i64>,
    ) -> (BTreeMap<String, Transaction>, Vec<ClientError>) {
        let request = ListTransactionsRequest { states, producer_ids, ..Default::default() };
        let mut found = BTreeMap::new();
        let ask = async |brokers: &mut Brokers, broker: &Endpoint, led: &Led| {
            let response = brokers.call(broker, &request).await?;
            ClientError::check(response.error, None, || format!("the transactions at {broker}"))?;
            for listed in response.transactions.chunks(IDS_PER_DESCRIBE) {
                let ids = listed.iter().map(|listed| listed.id.clone()).collect();
                let response = brokers.call(broker, &DescribeTransactionsRequest { ids }).await?;
                for described in response.transactions {
                    if let Some(described) = if_found(described)? {
                        let id = described.id.clone();
                        found.insert(id, Transaction { described, node_id: led.node_id });
                    }
                }
            }
            Ok(())
        };
        let errors = self.ask_coordinators(STATE_TOPIC, ask).await;
        (found, errors)
    }

    /// Returns `None` if the coordinator does not know the id.
    pub async fn describe_transactions(&mut self, id: &str) -> Result<Option<Transaction>> {
        let request = DescribeTransactionsRequest { ids: vec![id.into()] };
        let read = |mut response: DescribeTransactionsResponse| {
            if_found(response.transactions.pop().ok_or_else(|| ClientError::Unanswered(about(id)))?)
        };
        let described =
            self.brokers.ask(Target::Coordinator(TRANSACTION, id), &request, read).await?;
        let coordinator = self.brokers.find_coordinator(TRANSACTION, id).await?;
        let is_there = |node_id: &i32| {
            endpoint_of(*node_id, self.brokers.nodes()).as_ref() == Some(&coordinator)
        };
        let node_id = self.node_ids().into_iter().find(is_there).unwrap_or(-1);
        Ok(described.map(|described| Transaction { described, node_id }))
    }

    /// Aborts the id's open transaction and fences its producer, as a new producer with that id
    /// would. The coordinator refuses with a retriable code until it has written every marker.
    pub async fn terminate(&mut self, transaction: &Transaction) -> Result<()> {
        let DescribedTransaction { id, timeout_ms, .. } = &transaction.described;
        let request = InitProducerIdRequest {
            transactional_id: Some(id.clone()),
            // No transaction will have this timeout, but it must be one that the broker allows.
            transaction_timeout_ms: (*timeout_ms).clamp(1, TIMEOUT_MS),
            ..Default::default()
        };
        let read = |response: InitProducerIdResponse| {
            ClientError::check(response.error, None, || about(id))
        };
        self.brokers.ask(Target::Coordinator(TRANSACTION, id), &request, read).await
    }

    /// Fails unless this user may describe every transactional id. A list leaves out the others
    /// without a word.
    pub(super) async fn check_sees_all_transactions(&mut self) -> Result<()> {
        // Only an ACL for all ids covers this one. Any broker checks that before all else.
        let request = DescribeTransactionsRequest { ids: vec![WILDCARD.into()] };
        let read = |response: DescribeTransactionsResponse| {
            let mut codes = response.transactions.iter().map(|answer| answer.error);
            let denial =
                codes.find(|code| *code == ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED);
            let why = "it takes Describe on all of them to tell that a transaction hangs";
            ClientError::check(denial.unwrap_or_default(), Some(why.into()), || about(WILDCARD))
        };
        self.brokers.ask(Target::Any, &request, read).await
    }
}

fn if_found(described: DescribedTransaction) -> Result<Option<DescribedTransaction>> {
    if described.error == ErrorCode::TRANSACTIONAL_ID_NOT_FOUND {
        return Ok(None);
    }
    ClientError::check(described.error, None, || about(&described.id))?;
    Ok(Some(described))
}

fn about(id: &str) -> String {
    format!("transactional id {id:?}")
}
