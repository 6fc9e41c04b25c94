//! `sapwood group describe`.

use std::collections::HashMap;
use std::io::IsTerminal;

use super::watch::Watch;
use super::{causes, if_any};
use crate::cli::bootstrap::Bootstrap;
use crate::cli::report::{self, Format, Report, field};
use crate::cli::{Failure, Result, values};
use crate::client::admin::lag::Lags;
use crate::client::{Admin, Group, GroupDescription, PartitionLag};
use crate::coordinator::lag::Cause;
use crate::kafka::protocol::messages::{LagCause, TopicPartitions};

/// Show a group's members, each partition's offset, lag and owner, and why the group is behind
///
/// LOST is the part of the lag that has been deleted, and that the group can no longer read. If a
/// partition's leader does not answer, it prints the rest and exits 1.
#[derive(clap::Args)]
pub struct Describe {
    /// The group to show
    #[arg(value_parser = values::wire_text())]
    group: String,
    /// On a broker other than sapwood, watch a group that may be late for up to 6 seconds, to find
    /// the cause. This is the default if stdout is a terminal
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    format: Format,
}

impl Describe {
    pub async fn run(self) -> Result<()> {
        let cluster = self.bootstrap.cluster()?;
        let mut group = Group::connect(cluster.clone(), self.group.clone()).await?;
        let description = group.describe().await?;
        // A partition is shown if it has a commit, an owner, or both.
        let mut lags = Lags::new();
        for (partition, commit) in group.commits().await? {
            lags.entry(partition).or_default().commit = Some(commit);
        }
        for partition in description.owners().into_keys() {
            lags.entry(partition.clone()).or_default();
        }
        let mut admin = Admin::connect(cluster).await?;
        let (topics, mut errors) = admin.find_bounds(&mut lags).await;
        let findings = match admin.sapwood_group_lag(&self.group).await {
            Ok(Some(answer)) => {
                skip_to_the_end(&mut lags, answer.only_markers_left);
                Ok(answer.causes)
            }
            Ok(None) => {
                admin.skip_markers(&topics, &mut lags).await;
                let watch = Watch {
                    admin: &mut admin,
                    group: &mut group,
                    description: &description,
                    topics: &topics,
                    lags: &lags,
                    // A script may describe thousands of groups in turn.
                    may_wait: self.wait || std::io::stdout().is_terminal(),
                };
                watch.causes().await
            }
            Err(error) => Err(error),
        };
        let findings = findings.map_err(|error| errors.push(error)).unwrap_or_default();
        let (causes, doubts): (Vec<_>, _) =
            findings.into_iter().partition(|one| !one.cause.is_empty());

        self.format.print(|report| {
            print(report, &self.group, &description, &lags, &causes)?;
            if self.format.is_json() { print_causes(report, &causes) } else { Ok(()) }
        })?;
        if !self.format.is_json() {
            report::print(causes::paragraphs(&causes))?;
        }
        causes::doubts(&doubts).into_iter().for_each(report::note);
        Failure::of_each(errors)
    }
}

fn skip_to_the_end(lags: &mut Lags, topics: Vec<TopicPartitions>) {
    for TopicPartitions { name, partitions } in topics {
        for index in partitions {
            lags.entry((name.clone(), index)).and_modify(|lag| lag.skipped_to = lag.end);
        }
    }
}

fn print_causes(report: &mut Report, causes: &[LagCause]) -> Result<()> {
    report.table("causes", causes, |one| {
        [
            field("topic", &*one.topic),
            field("partitions", one.partitions.len()),
            field("cause", &*one.cause),
            field("subject", if_any(&one.subject)),
            field("client_id", if_any(&one.client_id)),
            field("reason", &*one.explanation),
            field("remedy", &*one.remedy),
        ]
    })
}

fn print(
    report: &mut Report,
    id: &str,
    group: &GroupDescription,
    lags: &Lags,
    causes: &[LagCause],
) -> Result<()> {
    let sum = |value: fn(_) -> _| lags.values().filter_map(value).reduce(i64::saturating_add);
    let summary = [
        field("group", id).titled("id"),
        field("type", group.group_type),
        field("protocol_type", if_any(&group.protocol_type)),
        field("state", &*group.state),
        field("members", group.members.len()),
        field("assignor", if_any(&group.assignor)),
        field("lag_records", sum(PartitionLag::lag)).titled("lag"),
        field("lost_records", sum(PartitionLag::lost)).titled("lost"),
        field(
            "cause",
            causes.iter().filter_map(|one| Cause::from_name(&one.cause)).min().map(Cause::name),
        ),
    ];
    report.object("group", Some(&summary))?;
    let owners = group.owners();
    // A topic's causes come in order, so in reverse each partition is left with its first.
    let mut first_causes = HashMap::new();
    for LagCause { topic, partitions, cause, .. } in causes.iter().rev() {
        first_causes.extend(partitions.iter().map(|index| ((topic, *index), &**cause)));
    }
    report.table("partitions", lags, |(partition @ (topic, index), row)| {
        let owner = owners.get(partition);
        let commit = row.commit.as_ref();
        [
            field("topic", &**topic),
            field("partition", *index),
            field("committed_offset", commit.map(|commit| commit.offset)),
            field("end_offset", row.end),
            field("lag_records", row.lag()).titled("lag"),
            field("lost_records", row.lost()).titled("lost"),
            field("cause", first_causes.get(&(topic, *index)).copied()).json_only(),
            field("start_offset", row.start).json_only(),
            field("client_id", owner.map(|member| &*member.client_id)),
            field("host", owner.map(|member| &*member.host)),
            field("member_id", owner.map(|member| &*member.id)),
            field("metadata", commit.and_then(|commit| commit.metadata.as_deref())).json_only(),
        ]
    })?;
    report.table("members", &group.members, |member| {
        [
            field("member_id", &*member.id),
            field("instance_id", member.instance_id.as_deref()),
            field("client_id", &*member.client_id),
            field("host", &*member.host),
            field("partitions", member.partitions.as_ref().map(Vec::len)),
        ]
    })
}
