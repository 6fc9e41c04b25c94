//! What each request needs of the ACLs, as in Kafka. A request that has no rule here cannot be
//! decoded by a handler, and so does not compile.

mod cluster;
mod groups;
mod records;
mod topics;
mod transactions;

use super::Context;
use crate::kafka::protocol::messages::commits::TopicErrors;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::{ErrorCode, Request};
use crate::security::Asker;
use crate::security::acl::{Operation, Resource};

const ON_CLUSTER: ErrorCode = ErrorCode::CLUSTER_AUTHORIZATION_FAILED;
const ON_TOPIC: ErrorCode = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
const ON_GROUP: ErrorCode = ErrorCode::GROUP_AUTHORIZATION_FAILED;
const ON_TRANSACTION: ErrorCode = ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED;

pub trait Guarded: Request<Response: 'static> + 'static {
    /// Takes out of the request what its client may not do. Only asked if there is an authorizer.
    fn screen(&mut self, cx: &Context, version: i16) -> Verdict<Self::Response>;
}

pub type Amendment<T> = Box<dyn FnOnce(&Context, &mut T)>;

pub enum Verdict<T> {
    Pass,
    /// What is left is served. The response then gets the refusals, and loses what is hidden.
    Amend(Amendment<T>),
    Refuse(T),
}

impl<T: 'static> Verdict<T> {
    fn refuse_if(is_denied: bool, response: impl FnOnce() -> T) -> Self {
        if is_denied { Self::Refuse(response()) } else { Self::Pass }
    }

    fn amend(amendment: impl FnOnce(&Context, &mut T) + 'static) -> Self {
        Self::Amend(Box::new(amendment))
    }

    /// Takes out the items that `refuse` has an answer for, and adds those to the response's `list`.
    fn withhold<I, A: 'static>(
        items: &mut Vec<I>,
        list: fn(&mut T) -> &mut Vec<A>,
        refuse: impl FnMut(&I) -> Option<A>,
    ) -> Self {
        match withheld(items, refuse) {
            none if none.is_empty() => Self::Pass,
            answers => Self::amend(move |_, response| list(response).extend(answers)),
        }
    }
}

fn withheld<I, A>(items: &mut Vec<I>, mut refuse: impl FnMut(&I) -> Option<A>) -> Vec<A> {
    let mut answers = Vec::new();
    items.retain(|item| refuse(item).map(|answer| answers.push(answer)).is_none());
    answers
}

fn topic_errors(name: &str, indexes: impl Iterator<Item = i32>, error: ErrorCode) -> TopicErrors {
    let named = TopicPartitions { name: name.into(), partitions: indexes.collect() };
    TopicErrors::for_each(vec![named], |_, _| error).remove(0)
}

fn denied() -> Option<String> {
    Some("Authorization failed.".into())
}

impl Context {
    /// For leaving things out of a list. A no is neither counted nor logged.
    pub(super) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.ask(|asker| self.shard.catalog().policy.acls.allows(asker, operation, resource))
    }

    /// A connection's first denial is logged, since a client may repeat it without pause.
    pub(super) fn denies(&self, operation: Operation, resource: Resource<'_>) -> bool {
        if self.may(operation, resource) {
            return false;
        }
        self.shard.stats.denials.add(1);
        if !self.has_been_denied.replace(true) {
            let (principal, peer) = (self.login.principal(), self.peer);
            tracing::warn!("denied {operation:?} on {resource} to {principal:?} at {peer}");
        }
        true
    }

    /// A bit for each that is allowed.
    pub(super) fn operations(&self, resource: Resource<'_>) -> i32 {
        resource
            .operations()
            .iter()
            .filter(|it| self.may(**it, resource))
            .map(|it| 1 << *it as i32)
            .sum()
    }

    fn may_see_topic(&self, name: &str) -> bool {
        self.may(Operation::Describe, Resource::Topic(name))
    }

    fn ask(&self, question: impl FnOnce(Asker<'_>) -> bool) -> bool {
        let ask = |config| {
            question(Asker { config, principal: &self.login.principal(), address: self.peer })
        };
        self.config.security.authorizer.as_ref().is_none_or(ask)
    }
}
