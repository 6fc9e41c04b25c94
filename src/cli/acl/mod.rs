//! `sapwood acl`. Its flags are spelled as in `kafka-acls`.
//!
//! `entries` turns the flags into the ACLs that they name, and `filter` finds those that they
//! match. Both take their resources from `resources`.

mod add;
mod delete;
mod entries;
mod filter;
mod list;
mod names;
mod resources;

use std::collections::BTreeSet;

use self::names::snake_case;
use super::report::{Format, field};
use super::{Failure, Result};
use crate::client::admin::Unfinished;
use crate::security::acl::Acl;

/// Add, list and delete the rules that say who may do what
#[derive(clap::Subcommand)]
pub enum AclCommand {
    Add(add::Add),
    List(list::List),
    Delete(delete::Delete),
}

impl AclCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Add(add) => add.run().await,
            Self::List(list) => list.run().await,
            Self::Delete(delete) => delete.run().await,
        }
    }
}

/// Says why a change of `count` ACLs has failed, and how many were `changed` all the same.
fn unfinished(Unfinished { done, error }: Unfinished, count: usize, changed: &str) -> Failure {
    if done == 0 {
        return error.into();
    }
    let part = format!("only {done} of the {count} ACLs were {changed}; see `sapwood acl list`");
    Failure::new(part).after(Some(error.into()))
}

fn print(format: &Format, acls: &BTreeSet<Acl>) -> Result<()> {
    format.print(|report| {
        report.table("acls", acls, |Acl { kind, pattern, name, principal, rule }| {
            [
                field("resource_type", snake_case(kind)).titled("type"),
                field("pattern_type", snake_case(pattern)).titled("pattern"),
                field("resource", &**name),
                field("principal", &**principal),
                field("host", &*rule.host),
                field("operation", format!("{:?}", rule.operation)),
                field("permission", snake_case(&rule.permission)),
            ]
        })
    })
}
