//! One ACL, and a filter for finding some. The numbers of the variants are those of Kafka's
//! protocol.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::network::Network;
use crate::kafka::protocol::messages::acls::NewAcl;

pub const WILDCARD: &str = "*";
pub const EVERY_USER: &str = "User:*";
pub const CLUSTER_NAME: &str = "kafka-cluster";
const MAX_TEXT_BYTES: usize = 1024;

macro_rules! numbered {
    ($($name:ident { $($variant:ident = $number:literal,)* })*) => {$(
        /// The catalog stores a variant by its position in this list, not by its number.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($variant = $number,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn from_number(number: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| *variant as i8 == number)
            }
        }
    )*};
}

numbered! {
    ResourceType { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7, }
    PatternType { Literal = 3, Prefixed = 4, }
    Permission { Deny = 2, Allow = 3, }
    Operation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8,
        ClusterAction = 9, DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12,
        CreateTokens = 13, DescribeTokens = 14, TwoPhaseCommit = 15,
    }
}

/// What a request acts on.
#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    Cluster,
}

/// An entry bound to the resources that a pattern matches, for one principal. It is part of the
/// catalog's stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub kind: ResourceType,
    pub pattern: PatternType,
    pub name: String,
    /// Whom it is for, such as `User:alice` or `User:*`.
    pub principal: String,
    pub rule: AccessControlEntry,
}

/// What an ACL allows or denies, and to clients at which addresses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AccessControlEntry {
    /// An address, a network such as `10.0.0.0/8`, or `*`.
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

/// Selects ACLs for DescribeAcls and DeleteAcls. A field that is `None` matches anything.
#[derive(Default)]
pub struct AclBindingFilter {
    pub kind: Option<ResourceType>,
    pub pattern: Option<PatternType>,
    pub name: Option<String>,
    /// Whether it also finds the wildcards and prefixes that cover `name`.
    pub finds_covering: bool,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

impl<'a> Resource<'a> {
    pub fn kind_and_name(self) -> (ResourceType, &'a str) {
        match self {
            Self::Topic(name) => (ResourceType::Topic, name),
            Self::Group(name) => (ResourceType::Group, name),
            Self::TransactionalId(name) => (ResourceType::TransactionalId, name),
            Self::Cluster => (ResourceType::Cluster, CLUSTER_NAME),
        }
    }

    /// The operations that a response's `authorized_operations` reports on.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic(_) => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Self::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::TransactionalId(_) => &[Write, Describe],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
        }
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = self.kind_and_name();
        write!(f, "{kind:?} {:?}", &name[..name.floor_char_boundary(MAX_TEXT_BYTES)])
    }
}

/// Looks up a number from a request. The error names `what` it is, and is sent to the client.
pub fn parse_code<T>(what: &str, number: i8, find: fn(i8) -> Option<T>) -> Result<T, String> {
    find(number).ok_or_else(|| format!("Invalid {what} {number}."))
}

impl Acl {
    pub fn from_wire(acl: NewAcl) -> Result<Self, String> {
        let NewAcl { name, principal, host, .. } = acl;
        let kind = parse_code("resource type", acl.resource_type, ResourceType::from_number)?;
        let pattern = parse_code("pattern type", acl.pattern_type, PatternType::from_number)?;
        let operation = parse_code("operation", acl.operation, Operation::from_number)?;
        let permission = parse_code("permission type", acl.permission, Permission::from_number)?;
        let rule = AccessControlEntry { host, operation, permission };
        Ok(Self { kind, pattern, name, principal, rule })
    }

    /// Checks that the ACL could ever apply. The error is sent to the client.
    pub fn check(&self) -> Result<(), &'static str> {
        let Self { kind, name, principal, rule: AccessControlEntry { host, .. }, .. } = self;
        if name.is_empty() {
            Err("The resource needs a name, or * for all.")
        } else if *kind == ResourceType::Cluster && name != CLUSTER_NAME {
            Err("The only name for the cluster is kafka-cluster.")
        } else if !principal.contains(':') {
            Err("A principal has a type and a name, such as User:alice.")
        } else if host != WILDCARD && Network::parse(host).is_none() {
            // Kafka would store such a host, and a denial for it would then never apply.
            Err("A host is an IP address, a network such as 10.0.0.0/8, or *. Names are not \
                 resolved.")
        } else if [name, principal, host].iter().any(|text| text.len() > MAX_TEXT_BYTES) {
            Err("A name or a principal has at most 1,024 bytes.")
        } else {
            Ok(())
        }
    }

    /// Whether the ACL's pattern matches the resource called `name`.
    pub fn covers(&self, name: &str) -> bool {
        match self.pattern {
            PatternType::Literal => self.name == name || self.name == WILDCARD,
            PatternType::Prefixed => name.starts_with(&self.name),
        }
    }
}

impl AccessControlEntry {
    /// Whether this entry bears on the operation `asked`. As in Kafka, allowing an operation also
    /// allows describing, but denying it does not deny that.
    pub fn covers(&self, asked: Operation) -> bool {
        match self.permission {
            Permission::Allow => self.operation.allows(asked),
            Permission::Deny => [Operation::All, asked].contains(&self.operation),
        }
    }
}

impl Operation {
    /// Whether a grant of this operation allows `asked`.
    pub(super) fn allows(self, asked: Self) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (self, asked),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        is_implied || [All, asked].contains(&self)
    }
}

impl AclBindingFilter {
    pub fn matches(&self, acl: &Acl) -> bool {
        fn is<T: PartialEq>(wanted: &Option<T>, found: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == found)
        }
        let has_name = match &self.name {
            Some(name) if self.finds_covering => acl.covers(name),
            name => is(name, &acl.name),
        };
        has_name
            && is(&self.kind, &acl.kind)
            && is(&self.pattern, &acl.pattern)
            && is(&self.principal, &acl.principal)
            && is(&self.host, &acl.rule.host)
            && is(&self.operation, &acl.rule.operation)
            && is(&self.permission, &acl.rule.permission)
    }
}
