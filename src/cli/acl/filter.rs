//! Finds the ACLs that some flags match. One request fetches all ACLs, however many flags there
//! are, and each is then looked up in these sets.

use std::collections::BTreeSet;
use std::ops::Bound;

use super::entries::Clients;
use super::names::{self, canonical_host};
use super::resources::{Pattern, Resources};
use crate::client::admin::OpenParts;
use crate::security::acl::{Acl, EVERY_USER, Operation, PatternType, ResourceType, WILDCARD};

/// A part that is empty matches anything.
pub struct Filter {
    pub resources: Resources,
    pub pattern: Pattern,
    /// With either permission.
    pub principals: BTreeSet<String>,
    pub clients: Vec<Clients>,
    pub operations: Vec<Operation>,
    /// Whether it also matches the ACLs for every user and every host, and those whose operation
    /// includes one of its own.
    pub is_wide: bool,
}

impl Filter {
    pub fn matches(&self, acl: &Acl) -> bool {
        let Acl { principal, rule, .. } = acl;
        let is_among = |text: &str, wanted: &BTreeSet<String>, wildcard: &str| {
            wanted.is_empty() || wanted.contains(text) || (self.is_wide && text == wildcard)
        };
        let has_client = |Clients { permission, principals, hosts }: &Clients| {
            *permission == rule.permission
                && is_among(principal, principals, EVERY_USER)
                && is_among(&canonical_host(&rule.host), hosts, WILDCARD)
        };
        let has_operation =
            |&wanted: &Operation| wanted == rule.operation || (self.is_wide && rule.covers(wanted));
        self.has_resource(acl)
            && is_among(principal, &self.principals, EVERY_USER)
            && (self.clients.is_empty() || self.clients.iter().any(has_client))
            && (self.operations.is_empty() || self.operations.iter().any(has_operation))
    }

    pub fn open_parts(&self) -> OpenParts {
        OpenParts {
            name: self.resources.is_empty(),
            principal: self.named_principals().next().is_none(),
        }
    }

    /// Names a resource, principal, host or operation of the filter that none of `acls` has.
    pub fn absent_from(&self, acls: &BTreeSet<Acl>) -> Option<String> {
        let resources = BTreeSet::from_iter(acls.iter().map(|acl| (acl.kind, &acl.name)));
        let principals = BTreeSet::from_iter(acls.iter().map(|acl| &acl.principal));
        let hosts = BTreeSet::from_iter(acls.iter().map(|acl| canonical_host(&acl.rule.host)));
        let operations = BTreeSet::from_iter(acls.iter().map(|acl| acl.rule.operation));

        // With `Match`, a resource finds ACLs of other names than its own.
        let named = self.resources.iter().filter(|_| self.pattern != Pattern::Match);
        let named = named.flat_map(|(kind, names)| names.iter().map(|name| (*kind, name)));
        let resource = named.filter(|resource| !resources.contains(resource));
        let principal = self.named_principals().filter(|given| !principals.contains(given));
        let host = self.clients.iter().flat_map(|clients| clients.hosts.difference(&hosts));
        let operation = self.operations.iter().filter(|given| !operations.contains(given));
        let resource = resource.map(|(kind, name)| format!("{} {name:?}", names::noun(kind)));
        resource
            .chain(principal.chain(host).map(|text| format!("{text:?}")))
            .chain(operation.map(|operation| format!("{operation:?}")))
            .next()
    }

    fn named_principals(&self) -> impl Iterator<Item = &String> {
        self.principals.iter().chain(self.clients.iter().flat_map(|clients| &clients.principals))
    }

    fn has_resource(&self, acl: &Acl) -> bool {
        // The cluster has no prefixes, so --cluster goes with either type of pattern.
        let is_named_cluster = acl.kind == ResourceType::Cluster && !self.resources.is_empty();
        let has_pattern = match self.pattern {
            Pattern::Literal => acl.pattern == PatternType::Literal,
            Pattern::Prefixed => acl.pattern == PatternType::Prefixed || is_named_cluster,
            Pattern::Any | Pattern::Match => true,
        };
        let has_name = |names: &BTreeSet<String>| {
            if self.pattern != Pattern::Match {
                return names.contains(&acl.name);
            }
            // A prefix covers the next name in order, if it covers any. A wildcard covers the first.
            let from = (Bound::Included(acl.name.as_str()), Bound::Unbounded);
            let candidates = [names.range::<str, _>(from).next(), names.first()];
            candidates.into_iter().flatten().any(|name| acl.covers(name))
        };
        has_pattern
            && (self.resources.is_empty() || self.resources.get(&acl.kind).is_some_and(has_name))
    }
}
