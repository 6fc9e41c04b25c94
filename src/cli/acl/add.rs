//! `sapwood acl add`.

use super::entries::EntryFlags;
use super::names::{listed, noun};
use super::resources::{Pattern, ResourceFlags};
use crate::catalog::check_topic_name;
use crate::cli::bootstrap::Bootstrap;
use crate::cli::report::Format;
use crate::cli::{Failure, Result};
use crate::security::acl::{Acl, Operation, PatternType, Resource, ResourceType, WILDCARD};

/// Add an ACL for each resource, principal, host and operation, and print them
///
/// One that exists already is no error. If one could never apply, none is added.
#[derive(clap::Args)]
pub struct Add {
    /// With prefixed, each resource's name stands for all names that start with it
    #[arg(
        long = "resource-pattern-type",
        value_name = "literal|prefixed",
        ignore_case = true,
        hide_possible_values = true,
        default_value = "literal"
    )]
    pattern: Pattern,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    resources: ResourceFlags,
    #[command(flatten)]
    entries: EntryFlags,
}

impl Add {
    pub async fn run(self) -> Result<()> {
        let acls = self.entries.acls(&self.resources.named(), self.pattern)?;
        acls.iter().try_for_each(check).map_err(Failure::usage)?;
        let mut admin = self.bootstrap.admin().await?;
        if let Some(network) = acls.iter().map(|acl| &acl.rule.host).find(|host| host.contains('/'))
            && !admin.has_networks_in_acls().await?
        {
            return Err(Failure::new(format!(
                "{network:?} would match nobody, since Kafka has networks in ACLs only from 4.4 on; give each address"
            )));
        }
        let created = admin.create_acls(&acls).await;
        created.map_err(|failed| super::unfinished(failed, acls.len(), "added"))?;
        super::print(&self.format, &acls)
    }
}

/// Refuses an ACL that could never apply. Kafka would store it, and a denial would then look as if
/// it were in force.
fn check(acl: &Acl) -> Result<(), String> {
    let Acl { kind, pattern, name, principal, rule } = acl;
    let host = &rule.host;
    acl.check().map_err(|why| format!("{principal:?} from {host:?} can have no ACL. {why}"))?;
    let (principal_type, user) = principal.split_once(':').unwrap_or_default();
    let is_miscased =
        principal_type != "User" && principal_type.trim().eq_ignore_ascii_case("user");
    if is_miscased || user.is_empty() || user.trim() != user {
        return Err(format!("{principal:?} would match nobody; write it like User:alice"));
    }
    if user.contains(",User:") || (user.ends_with(WILDCARD) && user != WILDCARD) {
        return Err(format!(
            "{principal:?} is taken as one name, not as a list or a pattern; repeat the flag for each user"
        ));
    }
    let operations = operations_of(*kind);
    if !operations.contains(&rule.operation) {
        let operation = rule.operation;
        return Err(format!(
            "a {} has no {operation:?}; it has {}",
            noun(*kind),
            listed(&operations)
        ));
    }
    match name.strip_suffix(WILDCARD) {
        Some("") if *pattern == PatternType::Literal => Ok(()),
        Some("") => Err("* is no prefix; for every name, leave out --resource-pattern-type".into()),
        Some(prefix) => Err(format!(
            "* is a wildcard only on its own; give {prefix:?} with --resource-pattern-type prefixed"
        )),
        // A topic's name cannot be a dot or two, but it can start with them.
        None if *kind == ResourceType::Topic && !matches!(&**name, "." | "..") => {
            check_topic_name(name).map_err(|why| format!("no topic can match {name:?}. {why}"))
        }
        None => Ok(()),
    }
}

/// The operations that mean something for a type of resource, here or in Kafka.
fn operations_of(kind: ResourceType) -> Vec<Operation> {
    use Operation::*;
    let (served, kafkas): (_, &[_]) = match kind {
        ResourceType::Topic => (Resource::Topic("").operations(), &[]),
        ResourceType::Group => (Resource::Group("").operations(), &[]),
        ResourceType::Cluster => (Resource::Cluster.operations(), &[]),
        ResourceType::TransactionalId => {
            (Resource::TransactionalId("").operations(), &[TwoPhaseCommit])
        }
        ResourceType::DelegationToken => (&[][..], &[Describe]),
        ResourceType::User => (&[][..], &[CreateTokens, DescribeTokens]),
    };
    [served, kafkas, &[All]].concat()
}
