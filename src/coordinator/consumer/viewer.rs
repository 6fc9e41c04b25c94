//! Which topics a member is allowed to know of.

use std::net::IpAddr;
use std::sync::Arc;

use crate::base::config::BrokerConfig;
use crate::catalog::Snapshot;
use crate::security::acl::{Operation, Resource};
use crate::security::{Asker, Principal};

/// Who sent a heartbeat, as the ACLs see it. A pattern matches only the topics that it may describe.
#[derive(Clone)]
pub struct Viewer {
    config: Arc<BrokerConfig>,
    principal: Principal,
    address: IpAddr,
}

impl Viewer {
    pub fn new(config: Arc<BrokerConfig>, principal: Principal, address: IpAddr) -> Self {
        Self { config, principal, address }
    }

    pub(super) fn may_describe(&self, catalog: &Snapshot, topic: &str) -> bool {
        self.config.security.authorizer.as_ref().is_none_or(|config| {
            let asker = Asker { config, principal: &self.principal, address: self.address };
            catalog.policy.acls.allows(asker, Operation::Describe, Resource::Topic(topic))
        })
    }
}

impl PartialEq for Viewer {
    fn eq(&self, other: &Self) -> bool {
        self.principal == other.principal && self.address == other.address
    }
}
