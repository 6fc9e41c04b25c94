//! `sapwood group list`.

use super::if_any;
use crate::cli::bootstrap::Bootstrap;
use crate::cli::report::{Format, field};
use crate::cli::{Failure, Result};

const STATES: [&str; 8] = [
    "Empty",
    "Stable",
    "PreparingRebalance",
    "CompletingRebalance",
    "Assigning",
    "Reconciling",
    "NotReady",
    "Dead",
];

/// List the groups
///
/// If a broker does not answer, it prints the other brokers' groups and exits 1.
#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// List only the groups in these states, separated by commas
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', ignore_case = true, value_parser = STATES)]
    states: Vec<String>,
    #[command(flatten)]
    format: Format,
}

impl List {
    pub async fn run(self) -> Result<()> {
        let (mut groups, errors) = self.bootstrap.admin().await?.groups().await;
        if !self.states.is_empty() {
            groups.retain(|_, group| {
                self.states.iter().any(|state| state.eq_ignore_ascii_case(&group.state))
            });
        }
        self.format.print(|report| {
            report.table("groups", &groups, |(id, group)| {
                [
                    field("group", &**id).titled("id"),
                    field("type", if_any(&group.group_type)),
                    field("protocol_type", if_any(&group.protocol_type)),
                    field("state", if_any(&group.state)),
                    field("members", group.members),
                ]
            })
        })?;
        Failure::of_each(errors)
    }
}
