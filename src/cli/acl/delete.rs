//! `sapwood acl delete`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use super::entries::EntryFlags;
use super::filter::Filter;
use super::names::{self, canonical_host};
use super::resources::{Pattern, ResourceFlags};
use crate::base::metrics::units::Plural;
use crate::cli::bootstrap::Bootstrap;
use crate::cli::confirm::is_confirmed;
use crate::cli::report::{Format, note};
use crate::cli::{Failure, Result};
use crate::security::acl::Acl;

/// Delete ACLs, and print them
///
/// Given the flags of `acl add`, it deletes what they added. If the resource, the principal or the
/// operation is left out, the flags are a filter: it prints the matches, and asks before it deletes
/// exactly those.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("choice").required(true).multiple(true).args([
    "topics", "groups", "cluster", "transactional_ids", "delegation_tokens", "users", "principals",
    "allowed_principals", "allowed_hosts", "denied_principals", "denied_hosts",
]))]
pub struct Delete {
    /// Match the ACLs that allow or deny this principal; may be repeated
    #[arg(long = "principal", value_name = "PRINCIPAL", conflicts_with_all = ["allowed_principals", "denied_principals"], value_parser = names::principal)]
    principals: Vec<String>,
    /// Which ACLs a resource's name finds [default: literal, or any if no resource is given]
    #[arg(long = "resource-pattern-type", value_name = "TYPE", ignore_case = true)]
    pattern: Option<Pattern>,
    /// Delete a filter's matches without asking
    #[arg(long, short, alias = "force")]
    yes: bool,
    /// Succeed if there is no such ACL, or none for some of the names
    #[arg(long)]
    if_exists: bool,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    resources: ResourceFlags,
    #[command(flatten)]
    entries: EntryFlags,
}

impl Delete {
    pub async fn run(self) -> Result<()> {
        let Self { principals, pattern, yes, if_exists, bootstrap, format, resources, entries } =
            self;
        let resources = resources.named();
        let pattern =
            pattern.unwrap_or(if resources.is_empty() { Pattern::Any } else { Pattern::Literal });
        // A shorthand is never a filter, since its operations differ from resource to resource.
        let is_exact = entries.has_shorthand() || entries.lacks(&resources, pattern).is_none();
        let named = is_exact.then(|| entries.acls(&resources, pattern)).transpose()?;
        let filter = Filter {
            resources,
            pattern,
            principals: principals.into_iter().collect(),
            clients: entries.clients(),
            operations: entries.operations,
            is_wide: false,
        };

        let mut admin = bootstrap.admin().await?;
        let is_chosen = |acl: &Acl| match &named {
            Some(named) => named.contains(&with_canonical_host(acl)),
            None => filter.matches(acl),
        };
        let (chosen, others): (BTreeSet<_>, BTreeSet<_>) =
            admin.describe_acls().await?.into_iter().partition(is_chosen);
        // A slip in one of several names would leave a right in place, and look like a success.
        let absent = filter.absent_from(&chosen).map(|absent| format!(" for {absent}"));
        if (chosen.is_empty() || absent.is_some()) && !if_exists {
            return Err(Failure::new(format!(
                "nothing was deleted, since there is no such ACL{}; check the flags with `sapwood acl list`, or pass --if-exists",
                absent.filter(|_| !chosen.is_empty()).unwrap_or_default()
            )));
        }
        let must_ask = !(is_exact || yes || chosen.is_empty());
        if must_ask {
            confirm(&format, &chosen)?;
        }
        let deleted = admin.delete_acls(&chosen, filter.open_parts()).await;
        deleted.map_err(|failed| super::unfinished(failed, chosen.len(), "deleted"))?;
        if !must_ask {
            super::print(&format, &chosen)?;
        }
        note(format_args!("deleted {}", Plural(chosen.len(), "ACL")));

        // Whoever takes a right away should know if another ACL gives it too.
        let wider = Filter { pattern: Pattern::Match, is_wide: true, ..filter };
        let left = others.iter().filter(|acl| wider.matches(acl)).count();
        if left > 0 {
            let left = Plural(left, "other ACL");
            note(format_args!("{left} may still have the same effect; see `sapwood acl list`"));
        }
        Ok(())
    }
}

/// Shows the ACLs, and fails unless the user agrees to their deletion.
fn confirm(format: &Format, acls: &BTreeSet<Acl>) -> Result<()> {
    let count = Plural(acls.len(), "ACL");
    let kept = || Failure::new("nothing was deleted");
    // A closed pipe is an error here, or exit code 0 would say that they had been deleted.
    super::print(format, acls).map_err(|failure| kept().after(Some(failure)))?;
    if !io::stdin().is_terminal() {
        let why = format!("nothing was deleted; to delete the {count} above, add --yes");
        return Err(Failure::new(why));
    }
    if is_confirmed(&format!("Delete {count}?"))? { Ok(()) } else { Err(kept()) }
}

fn with_canonical_host(acl: &Acl) -> Acl {
    let mut acl = acl.clone();
    acl.rule.host = canonical_host(&acl.rule.host);
    acl
}
