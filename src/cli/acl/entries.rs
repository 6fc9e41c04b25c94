//! The flags that say who may do what, and the ACLs that they stand for.

use std::collections::BTreeSet;

use super::names::{self, canonical_host};
use super::resources::{Pattern, Resources};
use crate::cli::{Failure, Result, values};
use crate::security::acl::Operation::{Create, Describe, IdempotentWrite, Read, Write};
use crate::security::acl::{
    AccessControlEntry, Acl, CLUSTER_NAME, Operation, PatternType, Permission, ResourceType,
    WILDCARD,
};

/// The flags multiply, so a short command line can stand for more ACLs than memory holds.
const MAX_ACLS: usize = 1_000_000;

#[derive(clap::Args)]
#[command(next_help_heading = "Who, and what (each may be repeated)")]
pub struct EntryFlags {
    /// Allow this principal, such as User:alice, or User:* for all
    #[arg(long = "allow-principal", value_name = "PRINCIPAL", value_parser = names::principal)]
    allowed_principals: Vec<String>,
    /// Allow it only from this IP address or network
    #[arg(long = "allow-host", value_name = "ADDRESS", value_parser = values::name())]
    allowed_hosts: Vec<String>,
    /// Deny this principal, whatever else allows it
    #[arg(long = "deny-principal", value_name = "PRINCIPAL", value_parser = names::principal)]
    denied_principals: Vec<String>,
    /// Deny it only from this IP address or network
    #[arg(long = "deny-host", value_name = "ADDRESS", value_parser = values::name())]
    denied_hosts: Vec<String>,
    /// Operations such as Read, Write, Describe or All, separated by commas
    #[arg(long = "operation", value_name = "OPERATION", value_delimiter = ',', conflicts_with_all = ["producer", "consumer"], value_parser = names::operation)]
    pub operations: Vec<Operation>,
    /// Write, Describe and Create on each --topic, and Write and Describe on each --transactional-id
    #[arg(long, requires = "topics")]
    producer: bool,
    /// With --producer, IdempotentWrite on the cluster, which only Kafka before 2.8 needs
    #[arg(long, requires = "producer")]
    idempotent: bool,
    /// Read and Describe on each --topic, and Read on each --group
    #[arg(long, requires_all = ["topics", "groups"])]
    consumer: bool,
}

/// The principals and the hosts that were given for one permission.
pub struct Clients {
    pub permission: Permission,
    pub principals: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
}

impl EntryFlags {
    /// The permissions for which a principal or a host was given.
    pub fn clients(&self) -> Vec<Clients> {
        let both = [
            (Permission::Allow, &self.allowed_principals, &self.allowed_hosts),
            (Permission::Deny, &self.denied_principals, &self.denied_hosts),
        ];
        let both = both.map(|(permission, principals, hosts)| Clients {
            permission,
            principals: principals.iter().cloned().collect(),
            hosts: hosts.iter().map(|host| canonical_host(host)).collect(),
        });
        let is_given = |given: &Clients| !(given.principals.is_empty() && given.hosts.is_empty());
        both.into_iter().filter(is_given).collect()
    }

    pub fn has_shorthand(&self) -> bool {
        self.producer || self.consumer
    }

    /// What must be added to the command line for it to name whole ACLs, if anything.
    pub fn lacks(&self, resources: &Resources, pattern: Pattern) -> Option<&'static str> {
        let clients = self.clients();
        let hosts_alone = clients.iter().find(|clients| clients.principals.is_empty());
        if resources.is_empty() {
            Some("a resource, such as --topic orders, --group billing or --cluster")
        } else if clients.is_empty() {
            Some("--allow-principal or --deny-principal")
        } else if let Some(clients) = hosts_alone {
            Some(match clients.permission {
                Permission::Allow => "an --allow-principal for --allow-host, such as 'User:*'",
                Permission::Deny => "a --deny-principal for --deny-host, such as 'User:*'",
            })
        } else if self.operations.is_empty() && !self.has_shorthand() {
            Some("--operation, --producer or --consumer")
        } else if !matches!(pattern, Pattern::Literal | Pattern::Prefixed) {
            Some("a --resource-pattern-type of literal or prefixed")
        } else {
            None
        }
    }

    /// An ACL for each resource, principal, host and operation.
    pub fn acls(&self, resources: &Resources, pattern: Pattern) -> Result<BTreeSet<Acl>> {
        if let Some(lacking) = self.lacks(resources, pattern) {
            return Err(Failure::usage(format!("to name an ACL, give {lacking}")));
        }
        let mut rights = Vec::new();
        for (&kind, names) in resources {
            let operations = self.operations_on(kind)?;
            rights.extend(names.iter().map(|name| (kind, name.as_str(), operations.clone())));
        }
        if self.idempotent {
            rights.push((ResourceType::Cluster, CLUSTER_NAME, BTreeSet::from([IdempotentWrite])));
        }
        let mut acls = BTreeSet::new();
        for Clients { permission, principals, mut hosts } in self.clients() {
            if hosts.is_empty() {
                hosts.insert(WILDCARD.into());
            }
            for (kind, name, operations) in &rights {
                let count = principals.len() * hosts.len() * operations.len();
                if acls.len() + count > MAX_ACLS {
                    let why = "the flags stand for over a million ACLs; use a prefix or a wildcard";
                    return Err(Failure::usage(why));
                }
                let is_prefixed = pattern == Pattern::Prefixed && *kind != ResourceType::Cluster;
                let pattern =
                    if is_prefixed { PatternType::Prefixed } else { PatternType::Literal };
                for (principal, host) in pairs(&principals, &hosts) {
                    acls.extend(operations.iter().map(|&operation| Acl {
                        kind: *kind,
                        pattern,
                        name: name.to_string(),
                        principal: principal.clone(),
                        rule: AccessControlEntry { host: host.clone(), operation, permission },
                    }));
                }
            }
        }
        Ok(acls)
    }

    fn operations_on(&self, kind: ResourceType) -> Result<BTreeSet<Operation>> {
        let (to_produce, to_consume): (&[_], &[_]) = match kind {
            ResourceType::Topic => (&[Write, Describe, Create], &[Read, Describe]),
            ResourceType::TransactionalId => (&[Write, Describe], &[]),
            ResourceType::Group => (&[], &[Read]),
            _ => (&[], &[]),
        };
        let mut operations = BTreeSet::from_iter(self.operations.iter().copied());
        operations.extend(to_produce.iter().filter(|_| self.producer));
        operations.extend(to_consume.iter().filter(|_| self.consumer));
        if operations.is_empty() {
            let shorthand = if self.producer { "--producer" } else { "--consumer" };
            return Err(Failure::usage(format!(
                "{shorthand} gives no right on a {}; leave that out, or give it an --operation in a command of its own",
                names::noun(kind)
            )));
        }
        Ok(operations)
    }
}

fn pairs<'a, T>(
    left: &'a BTreeSet<T>,
    right: &'a BTreeSet<T>,
) -> impl Iterator<Item = (&'a T, &'a T)> {
    left.iter().flat_map(move |first| right.iter().map(move |second| (first, second)))
}
