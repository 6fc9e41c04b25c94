//! Authorization: what each request needs of the ACLs, as in Kafka.
//!
//! Each request has a rule, its `impl` of [`Authorize`], which runs between decoding and the
//! handler. The rule takes out of the request whatever is denied, and later amends the response to
//! say so. The handler thus sees only what is allowed. A handler for a request without a rule does
//! not compile.

/// Declares the rules of requests that are allowed or denied as a whole, and whose responses have
/// one error code. Each is a closure that returns the error, or `None` to allow the request.
macro_rules! whole_request_rules {
    ($($type:ident: |$cx:pat_param, $request:pat_param| $denial:expr;)*) => {$(
        impl Authorize for $type {
            fn authorize(&mut self, $cx: &Context, _: i16) -> Verdict<Self::Response> {
                let $request = &*self;
                let denial = $denial;
                let Some(error) = denial else { return Verdict::Allow };
                let mut response = Self::Response::default();
                response.error = error;
                Verdict::Deny(response)
            }
        }
    )*};
}

mod cluster;
mod groups;
mod records;
mod topics;
mod transactions;

use super::Context;
use crate::kafka::protocol::messages::{PartitionError, TopicErrors};
use crate::kafka::protocol::{ErrorCode, Refusal, Request};
use crate::security::AclRequester;
use crate::security::acl::{Operation, Resource};

pub trait Authorize: Request<Response: 'static> + 'static {
    /// Takes out of the request what its client may not do. It is called only if ACLs are enabled.
    fn authorize(&mut self, cx: &Context, version: i16) -> Verdict<Self::Response>;
}

/// A change that is made to the handler's response before it is encoded.
pub type Amendment<T> = Box<dyn FnOnce(&Context, &mut T)>;

/// What a rule has decided. `T` is the request's response.
pub enum Verdict<T> {
    Allow,
    /// The handler serves what is left of the request. The amendment then adds the denials to the
    /// response, and removes what the client may not see.
    Amend(Amendment<T>),
    /// The handler does not run, and this is the response.
    Deny(T),
}

impl<T: 'static> Verdict<T> {
    fn amend(amendment: impl FnOnce(&Context, &mut T) + 'static) -> Self {
        Self::Amend(Box::new(amendment))
    }

    /// Takes the denied items out of a request, as [`take_denied`] does, and adds their answers to
    /// the response's `list`.
    fn deny_items<I, A: 'static>(
        items: &mut Vec<I>,
        deny: impl FnMut(&I) -> Option<A>,
        list: fn(&mut T) -> &mut Vec<A>,
    ) -> Self {
        let denied = take_denied(items, deny);
        if denied.is_empty() {
            return Self::Allow;
        }
        Self::amend(move |_, response| list(response).extend(denied))
    }
}

/// Removes each item for which `deny` returns an answer, and returns those answers.
fn take_denied<I, A>(items: &mut Vec<I>, mut deny: impl FnMut(&I) -> Option<A>) -> Vec<A> {
    let mut answers = Vec::new();
    items.retain(|item| deny(item).map(|answer| answers.push(answer)).is_none());
    answers
}

fn topic_errors(name: &str, indexes: impl Iterator<Item = i32>, error: ErrorCode) -> TopicErrors {
    let partitions = indexes.map(|index| PartitionError { index, error }).collect();
    TopicErrors { name: name.into(), partitions }
}

fn denial_message() -> Option<String> {
    Some("Authorization failed.".into())
}

impl Context {
    /// Whether the ACLs allow the operation. A no is neither counted nor logged, so this is for
    /// leaving things out of a list.
    pub(super) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.ask(|requester| {
            self.shard.catalog().security.acls.allows(requester, operation, resource)
        })
    }

    /// Whether the ACLs deny an operation that the request being started has asked for.
    fn denies(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.denial(operation, resource).is_some()
    }

    /// Like [`Self::denies`], but returns the error code for a denial on that type of resource.
    fn denial(&self, operation: Operation, resource: Resource<'_>) -> Option<ErrorCode> {
        self.check(|| self.notes.latest_request(), operation, resource)
    }

    /// Like [`Self::denial`], for a request `R` that is checked after later ones have been started.
    pub(super) fn denial_in<R: Request>(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Option<ErrorCode> {
        self.check(|| R::API.name, operation, resource)
    }

    /// If the ACLs deny the operation, counts and logs that, and returns its error code.
    fn check(
        &self,
        request: impl FnOnce() -> &'static str,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Option<ErrorCode> {
        if self.may(operation, resource) {
            return None;
        }
        let error = match resource {
            Resource::Cluster => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
            Resource::Topic(_) => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            Resource::Group(_) => ErrorCode::GROUP_AUTHORIZATION_FAILED,
            Resource::TransactionalId(_) => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        };
        self.shard.stats.denials.add(1);
        let (kind, name) = resource.kind_and_name();
        let why = format!(
            "The ACLs do not allow {operation:?} on this {kind:?}. Grant it with `sapwood acl`."
        );
        self.log_refusal(request(), Some(name), &Refusal(error, why));
        Some(error)
    }

    /// The operations that the client is allowed on `resource`, as a response lists them: a bit for
    /// each.
    pub(super) fn operations(&self, resource: Resource<'_>) -> i32 {
        let allowed =
            resource.operations().iter().filter(|operation| self.may(**operation, resource));
        allowed.map(|operation| 1 << *operation as i32).sum()
    }

    pub(super) fn may_see_topic(&self, name: &str) -> bool {
        self.may(Operation::Describe, Resource::Topic(name))
    }

    /// Asks `question` about this connection's client. The answer is yes if ACLs are not enabled.
    fn ask(&self, question: impl FnOnce(AclRequester<'_>) -> bool) -> bool {
        let Some(config) = &self.config.security.authorizer else { return true };
        question(AclRequester { config, principal: &self.login.principal(), address: self.peer })
    }
}
