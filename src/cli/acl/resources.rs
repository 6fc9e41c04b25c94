//! The flags that name resources.

use std::collections::{BTreeMap, BTreeSet};

use super::names;
use crate::cli::values;
use crate::security::acl::{CLUSTER_NAME, ResourceType};

/// The names that were given for each type of resource. No set is empty.
pub type Resources = BTreeMap<ResourceType, BTreeSet<String>>;

#[derive(clap::Args)]
#[command(next_help_heading = "Resources (each may be repeated, and * stands for all)")]
pub struct ResourceFlags {
    /// A topic
    #[arg(long = "topic", value_name = "TOPIC", value_parser = values::name())]
    topics: Vec<String>,
    /// A consumer group
    #[arg(long = "group", value_name = "GROUP", value_parser = values::name())]
    groups: Vec<String>,
    /// The cluster
    #[arg(long)]
    cluster: bool,
    /// A producer's transactional id
    #[arg(long = "transactional-id", value_name = "ID", value_parser = values::name())]
    transactional_ids: Vec<String>,
    /// A delegation token
    #[arg(long = "delegation-token", value_name = "ID", value_parser = values::name())]
    delegation_tokens: Vec<String>,
    /// A user as the owner of delegation tokens, such as User:alice
    #[arg(long = "user-principal", value_name = "PRINCIPAL", value_parser = names::principal)]
    users: Vec<String>,
}

/// How a resource's name is compared with an ACL's.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Pattern {
    /// An ACL for exactly this name
    Literal,
    /// An ACL for all names that start with this one
    Prefixed,
    /// Either of those
    Any,
    /// Every ACL that applies to this name, with wildcards and shorter prefixes
    Match,
}

impl ResourceFlags {
    pub fn named(self) -> Resources {
        let all = [
            (ResourceType::Topic, self.topics),
            (ResourceType::Group, self.groups),
            (ResourceType::Cluster, Vec::from_iter(self.cluster.then(|| CLUSTER_NAME.into()))),
            (ResourceType::TransactionalId, self.transactional_ids),
            (ResourceType::DelegationToken, self.delegation_tokens),
            (ResourceType::User, self.users),
        ];
        let given = all.into_iter().filter(|(_, names)| !names.is_empty());
        given.map(|(kind, names)| (kind, BTreeSet::from_iter(names))).collect()
    }
}
