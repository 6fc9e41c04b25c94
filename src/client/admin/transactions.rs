//! What the coordinators know of transactions: lists and describes them, and has one aborted.

use std::collections::{BTreeMap, BTreeSet};

use super::leaders::Led;
use super::{Admin, TIMEOUT_MS, Target};
use crate::base::Timestamp;
use crate::base::config::Endpoint;
use crate::client::brokers::{Brokers, endpoint_of};
use crate::client::{ClientError, Result};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::acls::AclFilter;
use crate::kafka::protocol::messages::find_coordinator::TRANSACTION;
use crate::kafka::protocol::messages::transactions::*;
use crate::security::acl::{Acl, PatternType, ResourceType, WILDCARD};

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
        let is_open = state == "Ongoing" || state.starts_with("Prepare");
        Some(self.described.began).filter(|began| is_open && *began != Timestamp::NONE)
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
            if !led.probe_ids.is_empty() {
                let probe = DescribeTransactionsRequest { ids: led.probe_ids.clone() };
                let probed = brokers.call(broker, &probe).await?.transactions.into_iter();
                let mut errors = probed.map(if_found).filter_map(Result::err);
                errors.find(ClientError::is_retriable).map_or(Ok(()), Err)?;
            }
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

    /// Fails unless this user would see every transaction. A list leaves out the ids that it may
    /// not describe, without a word.
    pub(super) async fn check_sees_all_transactions(&mut self) -> Result<()> {
        // Only this topic's metadata shows that a coordinator is missing.
        match self.topic(STATE_TOPIC).await {
            Ok(_) | Err(ClientError::NoTopic(_)) => {}
            Err(error) => return Err(error),
        }
        let read = |response: DescribeTransactionsResponse| {
            let why = "it takes Describe on all of them to tell that a transaction hangs";
            let answers = response.transactions.into_iter();
            let mut denied = answers
                .filter(|answer| answer.error == ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED);
            denied.try_for_each(|answer| {
                ClientError::check(answer.error, Some(why.into()), || about(&answer.id))
            })
        };
        for ids in self.an_id_for_each_acl().await?.chunks(IDS_PER_DESCRIBE) {
            // Any broker checks the right before it looks for the id.
            let request = DescribeTransactionsRequest { ids: ids.into() };
            self.brokers.ask(Target::Any, &request, read).await?;
        }
        Ok(())
    }

    /// Transactional ids that together meet every ACL. An ACL for only some ids can hide those,
    /// as a denial or under `allow.everyone.if.no.acl.found`.
    async fn an_id_for_each_acl(&mut self) -> Result<Vec<String>> {
        let resource_type = ResourceType::TransactionalId as i8;
        let acls = match self.find_acls(&AclFilter { resource_type, ..Default::default() }).await {
            Ok(acls) => acls,
            // There are no ACLs, or the user may not read them and so may not abort either.
            Err(error @ ClientError::Refused { .. }) if !error.is_retriable() => BTreeSet::new(),
            Err(error) => return Err(error),
        };
        let id_for = |Acl { pattern, name, .. }| match pattern {
            PatternType::Literal => name,
            PatternType::Prefixed => name + WILDCARD,
        };
        let ids = BTreeSet::from_iter(acls.into_iter().map(id_for).chain([WILDCARD.into()]));
        Ok(Vec::from_iter(ids))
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
