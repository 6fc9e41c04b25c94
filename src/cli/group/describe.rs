//! `sapwood group describe`.

use std::collections::BTreeMap;

use super::if_any;
use crate::cli::bootstrap::Bootstrap;
use crate::cli::report::{Format, Report, field};
use crate::cli::{Failure, Result, values};
use crate::client::{Admin, Group, GroupDescription, PartitionLag, TopicPartition};

/// Show a group's members, and each partition's offset, lag and owner
///
/// LOST is the part of the lag that has been deleted, and that the group can no longer read. If a
/// partition's leader does not answer, it prints the rest and exits 1.
#[derive(clap::Args)]
pub struct Describe {
    /// The group to show
    #[arg(value_parser = values::wire_text())]
    group: String,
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
        let mut lags = BTreeMap::<_, PartitionLag>::new();
        for (partition, commit) in group.commits().await? {
            lags.entry(partition).or_default().commit = Some(commit);
        }
        for partition in description.owners().into_keys() {
            lags.entry(partition.clone()).or_default();
        }
        let errors = Admin::connect(cluster).await?.find_lags(&mut lags).await;
        self.format.print(|report| print(report, &self.group, &description, &lags))?;
        Failure::of_each(errors)
    }
}

fn print(
    report: &mut Report,
    id: &str,
    group: &GroupDescription,
    lags: &BTreeMap<TopicPartition, PartitionLag>,
) -> Result<()> {
    let sum = |value: fn(_) -> _| lags.values().filter_map(value).reduce(i64::saturating_add);
    let summary = [
        field("id", id),
        field("type", group.group_type),
        field("protocol_type", if_any(&group.protocol_type)),
        field("state", &*group.state),
        field("members", group.members.len()),
        field("assignor", if_any(&group.assignor)),
        field("lag", sum(PartitionLag::lag)),
        field("lost_records", sum(PartitionLag::lost)).titled("lost"),
    ];
    report.object("group", Some(&summary))?;
    let owners = group.owners();
    report.table("partitions", lags, |(partition @ (topic, index), row)| {
        let owner = owners.get(partition);
        let commit = row.commit.as_ref();
        [
            field("topic", &**topic),
            field("partition", *index),
            field("committed_offset", commit.map(|commit| commit.offset)),
            field("end_offset", row.end),
            field("lag", row.lag()),
            field("lost_records", row.lost()).titled("lost"),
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
