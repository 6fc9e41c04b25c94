//! Who has sent a request, and the log's lines that name them: one for each change, each refusal
//! and each connection that the broker closes. The daemon's log limits these lines by their targets
//! and fields (`cli/logging/limiter.rs`).
//!
//! Changes to the catalog are logged by `Context::change_catalog`, which is a handler's only way to
//! make one. The few changes that are made on a partition or a coordinator are logged there, since
//! they go on even if the connection closes. Either way, a change is logged once it is durable.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use crate::broker::shard::{Client, shortened};
use crate::catalog::Change;
use crate::coordinator::Outbox;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{Api, Refusal, Request};
use crate::security::Principal;

/// Consoles and admin tools look before they act. Producers and consumers never send these.
const OPERATORS_QUERIES: [Api; 6] = [
    ListGroupsRequest::API,
    DescribeGroupsRequest::API,
    ConsumerGroupDescribeRequest::API,
    ListTransactionsRequest::API,
    DescribeTransactionsRequest::API,
    DescribeProducersRequest::API,
];
/// Applications make changes with these too, and may do so all day.
const ROUTINE_REQUESTS: [&str; 3] = [
    OffsetCommitRequest::API.name,
    InitProducerIdRequest::API.name,
    DeleteRecordsRequest::API.name,
];

/// Logs an event with `fields`, and then with those that name `caller`.
macro_rules! log_with_caller {
    ($level:ident $target:literal, $caller:expr, { $($fields:tt)* }, $message:literal) => {
        tracing::$level!(
            target: $target,
            $($fields)*,
            principal = $caller.principal.as_ref().map(Principal::as_str),
            address = %$caller.address,
            client_id = $caller.client_id.as_deref(),
            $message
        )
    };
}

/// A client as the log names it.
#[derive(Clone)]
pub struct Caller {
    /// It is `None` until the client has logged in.
    pub(super) principal: Option<Principal>,
    pub(super) address: IpAddr,
    pub(super) client_id: Option<Arc<str>>,
    pub(super) software: Option<Arc<str>>,
}

/// Logs the changes of one request. It can be sent to where they are made.
#[derive(Clone)]
pub struct ChangeLog {
    pub(super) caller: Caller,
    pub(super) request: &'static str,
}

/// What a connection's requests have shown of its client.
pub struct ClientNotes {
    /// It has the client id.
    client: Rc<Client>,
    latest_api_key: Cell<i16>,
    software: RefCell<Option<Arc<str>>>,
    has_queried_as_operator: Cell<bool>,
    has_committed_from_outside: Cell<bool>,
}

impl Caller {
    /// A client that has sent no request yet.
    pub fn at(address: IpAddr) -> Self {
        Self { principal: None, address, client_id: None, software: None }
    }

    /// Logs that `request` is refused, or the part of it that is about `name`. The reason may quote
    /// the request, so it is a field, in which no text can pass for another field.
    pub(super) fn log_refusal(&self, request: &str, name: Option<&str>, refusal: &Refusal) {
        let Refusal(error, why) = refusal;
        log_with_caller!(warn "refusals", self, { why, %error, name, request }, "refused a request");
    }

    /// Logs why the broker has closed the connection that came from `port` to `listener`.
    pub fn log_closing(&self, port: u16, listener: &str, why: impl Display) {
        let software = self.software.as_deref();
        let address = self.address;
        log_with_caller!(warn "refusals", self, { listener, port, software }, "closed the connection from {address}: {why}");
    }
}

impl ChangeLog {
    /// Logs a change that is durable.
    pub fn write(&self, Change { action, name, key, old, new }: Change) {
        let Self { caller, request } = self;
        if ROUTINE_REQUESTS.contains(request) {
            log_with_caller!(info "routine changes", caller, { name, key, old, new, request }, "{action}");
        } else {
            log_with_caller!(info "changes", caller, { name, key, old, new, request }, "{action}");
        }
    }

    /// Logs the changes that a coordinator has just made, unless its write of them fails.
    pub fn write_when_durable(self, outbox: &mut Outbox, changes: Vec<Change>) {
        if !changes.is_empty() {
            outbox.when_durable(move || changes.into_iter().for_each(|change| self.write(change)));
        }
    }
}

impl ClientNotes {
    pub(super) fn new(client: Rc<Client>) -> Self {
        let (latest_api_key, software, has_queried_as_operator, has_committed_from_outside) =
            Default::default();
        Self {
            client,
            latest_api_key,
            software,
            has_queried_as_operator,
            has_committed_from_outside,
        }
    }

    /// Notes the kind of the request that is being started.
    pub(super) fn note_api_key(&self, api_key: i16) {
        self.latest_api_key.set(api_key);
    }

    /// Notes the library and the release that the client has named in ApiVersions, if any.
    pub(super) fn note_software(&self, request: &ApiVersionsRequest) {
        let ApiVersionsRequest { client_software_name: name, client_software_version: version } =
            request;
        if !name.is_empty() {
            self.software.replace(Some(shortened(format!("{name}/{version}").as_bytes())));
        }
    }

    pub(super) fn software(&self) -> Option<Arc<str>> {
        self.software.borrow().clone()
    }

    pub(super) fn note_api(&self, api: Api) {
        if OPERATORS_QUERIES.contains(&api) {
            self.has_queried_as_operator.set(true);
        }
    }

    /// Notes a commit from outside a group, and returns whether it is the connection's first.
    pub(super) fn note_outside_commit(&self) -> bool {
        !self.has_committed_from_outside.replace(true)
    }

    /// The name of the request that was started last. A deferred handler may be serving an earlier
    /// one.
    pub(super) fn latest_request(&self) -> &'static str {
        find_api(self.latest_api_key.get()).map_or("", |api| api.name)
    }

    pub(super) fn client_id(&self) -> Option<Arc<str>> {
        Some(self.client.id()).filter(|id| !id.is_empty())
    }

    /// Whether the client behaves as an operator's tool does. An operator resets offsets and fences
    /// producers with the very requests that applications send all day, and only the operator's are
    /// worth a line each.
    pub(super) fn is_operator(&self) -> bool {
        // Java's admin client names itself so by default.
        self.has_queried_as_operator.get() || self.client.id().starts_with("adminclient")
    }
}
