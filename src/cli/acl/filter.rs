//! Finds the ACLs that some flags match. One request fetches all ACLs, however many flags there
//! are, and each is then looked up in these sets.

use std::collections::BTreeSet;
use std::ops::Bound;

use super::entries::Clients;
use super::names::canonical_host;
use super::resources::{Pattern, Resources};
use crate::security::acl::{Acl, EVERY_USER, Operation, PatternType, ResourceType, WILDCARD};

/// A part that is empty matches anything.
pub struct Filter {
    pub resources: Resources,
    pub pattern: Pattern,
    /// With either permission.
    pub principals: BTreeSet<String>,
    pub clients: Vec<Clients>,
    pub operations: Vec<Operation>,
}

impl Filter {
    pub fn matches(&self, acl: &Acl) -> bool {
        let has_client = |Clients { permission, principals, hosts }: &Clients| {
            *permission == acl.rule.permission
                && is_among(&acl.principal, principals)
                && is_among(&canonical_host(&acl.rule.host), hosts)
        };
        self.has_resource(acl)
            && is_among(&acl.principal, &self.principals)
            && (self.clients.is_empty() || self.clients.iter().any(has_client))
            && (self.operations.is_empty() || self.operations.contains(&acl.rule.operation))
    }

    /// Makes it also match the ACLs for every user, every host and all operations.
    pub fn widened(mut self) -> Self {
        let widen = |set: &mut BTreeSet<String>, all: &str| {
            if !set.is_empty() {
                set.insert(all.into());
            }
        };
        widen(&mut self.principals, EVERY_USER);
        for clients in &mut self.clients {
            widen(&mut clients.principals, EVERY_USER);
            widen(&mut clients.hosts, WILDCARD);
        }
        if !self.operations.is_empty() {
            self.operations.push(Operation::All);
        }
        self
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

fn is_among(text: &str, wanted: &BTreeSet<String>) -> bool {
    wanted.is_empty() || wanted.contains(text)
}
