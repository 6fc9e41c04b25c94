//! The `sapwood` command. Each subcommand has a file or folder, which parses its flags, calls
//! `tools`, `client` or the broker, and prints the result.
//!
//! The doc comments on the clap structs are the commands' help and man page.

mod acl;
mod advise;
mod backup;
mod bootstrap;
mod completions;
mod config;
mod confirm;
mod consume;
mod doctor;
mod failure;
mod group;
mod http;
mod inspect;
mod logging;
mod man;
mod measure;
mod migration;
mod plan;
mod produce;
mod progress;
mod quota;
mod repair;
mod report;
mod retention;
mod serve;
mod settings;
mod signals;
mod sizing;
mod top;
mod topic;
mod transaction;
mod user;
mod values;

use std::process::ExitCode;

use clap::builder::{PathBufValueParser, TypedValueParser, ValueParser};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::failure::{Failure, Result};
use crate::base::local_path;

/// A Kafka-compatible log broker that has every acknowledged record on disk
#[derive(Parser)]
#[command(name = "sapwood", version, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Doctor(doctor::Doctor),
    Top(top::Top),
    #[command(subcommand)]
    Topic(topic::Topic),
    #[command(subcommand)]
    Group(group::Group),
    #[command(subcommand)]
    User(user::User),
    #[command(subcommand)]
    Acl(acl::AclCommand),
    #[command(subcommand)]
    Quota(quota::Quota),
    #[command(subcommand)]
    Config(config::Config),
    #[command(subcommand)]
    Transaction(transaction::TransactionCommand),
    #[command(subcommand)]
    Retention(retention::Retention),
    Produce(produce::Produce),
    Consume(consume::Consume),
    Plan(Box<plan::Plan>),
    #[command(subcommand)]
    Measure(measure::Measure),
    Advise(Box<advise::Advise>),
    Inspect(inspect::Inspect),
    Verify(repair::Verify),
    Repair(repair::Repair),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Import(migration::Import),
    Export(migration::Export),
    Completions(completions::Completions),
    Man(man::Man),
}

/// Runs the command line. The exit code is 0 on success, 1 on failure and 2 on bad usage.
pub fn main() -> ExitCode {
    let matches = with_local_paths(Arguments::command()).try_get_matches();
    let arguments = matches.and_then(|matches| Arguments::from_arg_matches(&matches));
    let arguments =
        arguments.map_err(|error| Failure::of_value(&error).unwrap_or_else(|| error.exit()));
    match arguments.and_then(|arguments| run(arguments.command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

/// Makes every path argument of `command` and its subcommands refuse a URL such as `s3://bucket`.
fn with_local_paths(command: clap::Command) -> clap::Command {
    let local = PathBufValueParser::new().try_map(|path| local_path::check(&path).map(|()| path));
    let checked = |argument: clap::Arg| {
        let is_path = argument.get_value_parser().type_id() == ValueParser::path_buf().type_id();
        if is_path { argument.value_parser(local.clone()) } else { argument }
    };
    command.mut_args(checked).mut_subcommands(with_local_paths)
}

fn run(command: Command) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Failure::new)?.block_on(async {
        match command {
            Command::Serve(serve) => serve.run().await,
            Command::Doctor(doctor) => doctor.run().await,
            Command::Top(top) => top.run().await,
            Command::Topic(topic) => topic.run().await,
            Command::Group(group) => group.run().await,
            Command::User(user) => user.run().await,
            Command::Acl(acl) => acl.run().await,
            Command::Quota(quota) => quota.run().await,
            Command::Config(config) => config.run().await,
            Command::Transaction(transaction) => transaction.run().await,
            Command::Retention(retention) => retention.run().await,
            Command::Produce(produce) => produce.run().await,
            Command::Consume(consume) => consume.run().await,
            Command::Plan(plan) => plan.run(),
            Command::Measure(measure) => measure.run().await,
            Command::Advise(advise) => advise.run().await,
            Command::Inspect(inspect) => inspect.run(),
            Command::Verify(verify) => verify.run().await,
            Command::Repair(repair) => repair.run().await,
            Command::Backup(backup) => backup.run().await,
            Command::Restore(restore) => restore.run().await,
            Command::Import(import) => import.run().await,
            Command::Export(export) => export.run().await,
            Command::Completions(completions) => completions.run(),
            Command::Man(man) => man.run(),
        }
    })
}
