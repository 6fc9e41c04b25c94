//! `sapwood transaction list`, `describe` and `terminate`.

use std::collections::BTreeSet;

use regex_lite::Regex;

use super::{millis_since, seconds};
use crate::cli::bootstrap::Bootstrap;
use crate::cli::report::{self, Field, Format, field};
use crate::cli::{Failure, Result, values};
use crate::client::admin::{Admin, Transaction};

const STATES: [&str; 7] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "PrepareEpochFence",
    "CompleteCommit",
    "CompleteAbort",
];

/// List the transactional ids, each with its latest transaction
///
/// If a broker does not answer, it prints the other brokers' and exits 1.
#[derive(clap::Args)]
pub struct List {
    /// List only those in these states, separated by commas
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', ignore_case = true, value_parser = STATES)]
    states: Vec<String>,
    /// List only those that have been open for this long: 90s, 15m or PT15M
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    longer_than: Option<i64>,
    /// List only those of these producers, separated by commas
    #[arg(long = "producer-id", value_name = "N", value_delimiter = ',', allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(0..))]
    producer_ids: Vec<i64>,
    /// List only the ids that this regular expression matches as a whole
    #[arg(long = "transactional-id-pattern", value_name = "REGEX", value_parser = whole_match)]
    pattern: Option<Regex>,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    format: Format,
}

/// Show a transactional id's state, and the partitions of its open transaction
#[derive(clap::Args)]
pub struct Describe {
    /// The producer's transactional.id
    #[arg(value_name = "TRANSACTIONAL_ID", value_parser = values::name())]
    id: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    format: Format,
}

/// Abort a transactional id's open transaction in all its partitions, and fence its producer
///
/// The producer fails at its next request, and must be started again. A commit that has already been
/// decided is completed.
#[derive(clap::Args)]
pub struct Terminate {
    /// The producer's transactional.id
    #[arg(value_name = "TRANSACTIONAL_ID", value_parser = values::name())]
    id: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

impl List {
    pub async fn run(self) -> Result<()> {
        // Brokers know a state only in its own case.
        let is_given =
            |state: &&str| self.states.iter().any(|given| given.eq_ignore_ascii_case(state));
        let states = STATES.into_iter().filter(is_given).map(String::from).collect();
        let mut admin = self.bootstrap.admin().await?;
        let (mut transactions, errors) = admin.list_transactions(states, self.producer_ids).await;
        // Older brokers have neither of these filters.
        if let Some(pattern) = self.pattern {
            transactions.retain(|id, _| pattern.is_match(id));
        }
        if let Some(least) = self.longer_than {
            transactions.retain(|_, found| found.open_since().map(millis_since) >= Some(least));
        }
        self.format.print(|report| report.table("transactions", transactions.values(), row))?;
        Failure::of_each(errors)
    }
}

impl Describe {
    pub async fn run(self) -> Result<()> {
        let transaction = find(&mut self.bootstrap.admin().await?, &self.id).await?;
        let partitions = BTreeSet::from_iter(transaction.partitions());
        self.format.print(|report| {
            report.object("transaction", Some(&row(&transaction)))?;
            report.table("partitions", partitions, |(topic, index)| {
                [field("topic", topic), field("partition", index)]
            })
        })
    }
}

impl Terminate {
    pub async fn run(self) -> Result<()> {
        let Self { id, bootstrap } = self;
        let mut admin = bootstrap.admin().await?;
        // The request would create an id that is misspelt.
        let transaction = find(&mut admin, &id).await?;
        admin.terminate(&transaction).await?;
        let outcome = if transaction.open_since().is_some() { "has ended" } else { "had ended" };
        report::print(format!("fenced the producer of {id:?}; its last transaction {outcome}\n"))
    }
}

fn whole_match(text: &str) -> Result<Regex, String> {
    // It is first checked alone, since the group around it could balance a stray bracket.
    let anchored = Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
    anchored.map_err(|error| format!("expected a regular expression, such as 'orders-.*': {error}"))
}

async fn find(admin: &mut Admin, id: &str) -> Result<Transaction> {
    admin.describe_transactions(id).await?.ok_or_else(|| {
        Failure::new(format!(
            "there is no transactional id {id:?}; check the name with `sapwood transaction list`"
        ))
    })
}

fn row(transaction: &Transaction) -> [Field<'_>; 9] {
    let described = &transaction.described;
    let open_since = transaction.open_since();
    [
        field("transactional_id", &*described.id),
        field("state", &*described.state),
        field("open_seconds", open_since.map(millis_since).map(seconds)).titled("open"),
        field("timeout_seconds", seconds(described.timeout_ms.into())).titled("timeout"),
        field("partitions", transaction.partitions().count()),
        field("producer_id", described.producer_id),
        field("producer_epoch", described.producer_epoch).titled("epoch"),
        field("coordinator", transaction.node_id),
        field("start_timestamp", open_since).json_only(),
    ]
}
