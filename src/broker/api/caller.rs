//! Who has sent a request, and the line that the log gets for each change that a request makes.
//!
//! Changes to the catalog are logged by `Context::change_catalog`, which is a handler's only way to
//! make one. The few changes that are made on a partition or a coordinator are logged there, since
//! they go on even if the connection closes.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;

use crate::catalog::Change;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{Api, Request};
use crate::security::Principal;

/// A connection keeps this much of its client id.
const MAX_CLIENT_ID_BYTES: usize = 256;
/// Consoles and admin tools look before they act. Producers and consumers never send these.
const OPERATORS_QUERIES: [Api; 6] = [
    ListGroupsRequest::API,
    DescribeGroupsRequest::API,
    ConsumerGroupDescribeRequest::API,
    ListTransactionsRequest::API,
    DescribeTransactionsRequest::API,
    DescribeProducersRequest::API,
];

/// A client as the log names it.
#[derive(Clone, PartialEq)]
pub struct Caller {
    /// It is `None` until the client has logged in.
    pub(super) principal: Option<Principal>,
    pub(super) address: IpAddr,
    pub(super) client_id: Option<String>,
}

/// Logs the changes of one request. It can be sent to where they are made.
#[derive(Clone)]
pub struct ChangeLog {
    pub(super) caller: Caller,
    pub(super) request: &'static str,
}

/// What a connection's requests have shown of its client.
#[derive(Default)]
pub struct ClientNotes {
    latest_api_key: Cell<i16>,
    client_id: RefCell<Vec<u8>>,
    has_queried_as_operator: Cell<bool>,
    has_committed_from_outside: Cell<bool>,
}

impl Caller {
    /// A client that has sent no request yet.
    pub fn at(address: IpAddr) -> Self {
        Self { principal: None, address, client_id: None }
    }

    pub(super) fn principal(&self) -> Option<&str> {
        self.principal.as_ref().map(Principal::as_str)
    }
}

impl ChangeLog {
    pub fn write(&self, Change { action, name, key, old, new }: Change) {
        let Self { caller, request } = self;
        tracing::info!(
            name,
            key,
            old,
            new,
            request,
            principal = caller.principal(),
            address = %caller.address,
            client_id = caller.client_id,
            "{action}"
        );
    }
}

impl ClientNotes {
    /// Notes the header of the request that is being started. It copies the client id only if that
    /// has changed.
    pub(super) fn note_header(&self, api_key: i16, client_id: &[u8]) {
        self.latest_api_key.set(api_key);
        let client_id = &client_id[..client_id.len().min(MAX_CLIENT_ID_BYTES)];
        let mut known = self.client_id.borrow_mut();
        if *known != client_id {
            client_id.clone_into(&mut known);
        }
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

    pub(super) fn client_id(&self) -> Option<String> {
        let client_id = self.client_id.borrow();
        (!client_id.is_empty()).then(|| String::from_utf8_lossy(&client_id).into())
    }

    /// Whether the client behaves as an operator's tool does. An operator resets offsets and fences
    /// producers with the very requests that applications send all day, and only the operator's are
    /// worth a line each.
    pub(super) fn is_operator(&self) -> bool {
        // Java's admin client names itself so by default.
        self.has_queried_as_operator.get() || self.client_id.borrow().starts_with(b"adminclient")
    }
}
