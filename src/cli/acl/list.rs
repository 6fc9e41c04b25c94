//! `sapwood acl list`.

use super::filter::Filter;
use super::names;
use super::resources::{Pattern, ResourceFlags};
use crate::cli::Result;
use crate::cli::bootstrap::Bootstrap;
use crate::cli::report::Format;
use crate::security::acl::Operation;

/// List all ACLs, or those that apply to some resources or principals
///
/// By default it includes the ACLs that apply through a prefix, through *, User:* or All, or through
/// an operation that implies another, as Read does Describe.
#[derive(clap::Args)]
pub struct List {
    /// List only the ACLs of this principal, such as User:alice; may be repeated
    #[arg(long = "principal", value_name = "PRINCIPAL", value_parser = names::principal)]
    principals: Vec<String>,
    /// List only the ACLs for these operations, separated by commas
    #[arg(long = "operation", value_name = "OPERATION", value_delimiter = ',', value_parser = names::operation)]
    operations: Vec<Operation>,
    /// Which ACLs a resource's name finds
    #[arg(
        long = "resource-pattern-type",
        value_name = "TYPE",
        ignore_case = true,
        default_value = "match"
    )]
    pattern: Pattern,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    resources: ResourceFlags,
}

impl List {
    pub async fn run(self) -> Result<()> {
        let Self { principals, operations, pattern, bootstrap, format, resources } = self;
        let resources = resources.named();
        let principals = principals.into_iter().collect();
        let is_wide = pattern == Pattern::Match;
        let filter =
            Filter { resources, pattern, principals, clients: Vec::new(), operations, is_wide };
        let mut acls = bootstrap.admin().await?.describe_acls().await?;
        acls.retain(|acl| filter.matches(acl));
        super::print(&format, &acls)
    }
}
