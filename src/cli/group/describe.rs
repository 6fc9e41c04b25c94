//! `sapwood group describe`.

use std::collections::BTreeMap;
use std::ops::Range;

use super::if_any;
use crate::base::Offset;
use crate::cli::bootstrap::Bootstrap;
use crate::cli::report::{Format, Report, field};
use crate::cli::{Failure, values};
use crate::client::{Admin, ClientError, Commit, Description, Group, MemberDescription, Partition};
use crate::kafka::protocol::messages::offsets::{EARLIEST, LATEST};

/// Show a group's members, and each partition's offset, lag and owner
///
/// LOST is the part of the lag that has been deleted, and that the group can no longer read.
/// If a partition's leader does not answer, prints the rest and exits 1.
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

/// A partition that has a commit, an owner, or both.
#[derive(Default)]
struct Row<'a> {
    commit: Option<Commit>,
    owner: Option<&'a MemberDescription>,
    start: Option<Offset>,
    end: Option<Offset>,
    /// Only markers and aborted records follow the commit.
    has_read_all: bool,
}

type Rows<'a> = BTreeMap<Partition, Row<'a>>;

impl Row<'_> {
    /// A client may commit any offset, even one past the end.
    fn lag(&self) -> Option<i64> {
        self.unread().map(|it| if self.has_read_all { 0 } else { (it.end - it.start).max(0) })
    }

    /// The offsets that were deleted before the group had committed them.
    fn lost(&self) -> Option<i64> {
        Some((self.start? - self.commit.as_ref()?.offset).max(0))
    }

    fn unread(&self) -> Option<Range<Offset>> {
        Some(self.commit.as_ref()?.offset..self.end?)
    }
}

impl Describe {
    pub async fn run(self) -> Result<(), Failure> {
        let cluster = self.bootstrap.cluster()?;
        let mut group = Group::connect(cluster.clone(), self.group.clone()).await?;
        let (description, mut rows) = (group.describe().await?, Rows::new());
        for (partition, commit) in group.commits().await? {
            rows.entry(partition).or_default().commit = Some(commit);
        }
        for member in &description.members {
            for partition in member.partitions.iter().flatten() {
                rows.entry(partition.clone()).or_default().owner = Some(member);
            }
        }
        let errors = find_bounds(&mut Admin::connect(cluster).await?, &mut rows).await;
        self.format.print(|report| print(report, &self.group, &description, &rows))?;
        Failure::of_each(errors)
    }
}

/// Gives the reasons for those that are missing.
async fn find_bounds(admin: &mut Admin, rows: &mut Rows<'_>) -> Vec<ClientError> {
    let (mut rows, mut errors) = (Vec::from_iter(rows), Vec::new());
    for rows in rows.chunk_by_mut(|((a, _), _), ((b, _), _)| a == b) {
        let ((name, _), _) = rows[0];
        let topic = match admin.topic(name).await {
            Ok(topic) => topic,
            // A commit or an assignment can outlive its topic.
            Err(ClientError::NoTopic(_)) => continue,
            Err(error) => {
                errors.push(error);
                continue;
            }
        };
        let (starts, missing_starts) = admin.offsets(name, &topic, EARLIEST).await;
        let (ends, missing_ends) = admin.offsets(name, &topic, LATEST).await;
        for ((_, index), row) in rows.iter_mut() {
            row.start = starts.get(index).copied();
            row.end = ends.get(index).copied();
        }
        let unread = rows.iter().filter_map(|((_, index), row)| Some((*index, row.unread()?)));
        let read = admin.without_records((name, &topic), unread.collect()).await;
        rows.iter_mut().for_each(|((_, index), row)| row.has_read_all = read.contains(index));
        // A leader that is down is named once.
        errors.extend(if missing_ends.is_empty() { missing_starts } else { missing_ends });
    }
    errors
}

fn print(
    report: &mut Report,
    id: &str,
    group: &Description,
    rows: &Rows<'_>,
) -> Result<(), Failure> {
    let summary = [
        field("id", id),
        field("type", group.group_type),
        field("protocol_type", if_any(&group.protocol_type)),
        field("state", &*group.state),
        field("members", group.members.len()),
        field("assignor", if_any(&group.assignor)),
        field("lag", rows.values().filter_map(Row::lag).reduce(i64::saturating_add)),
        field("lost_records", rows.values().filter_map(Row::lost).reduce(i64::saturating_add))
            .titled("lost"),
    ];
    report.object("group", Some(&summary))?;
    report.table("partitions")?;
    for ((topic, index), row) in rows {
        let commit = row.commit.as_ref();
        report.row(&[
            field("topic", &**topic),
            field("partition", *index),
            field("committed_offset", commit.map(|it| it.offset)),
            field("end_offset", row.end),
            field("lag", row.lag()),
            field("lost_records", row.lost()).titled("lost"),
            field("start_offset", row.start).json_only(),
            field("client_id", row.owner.map(|it| &*it.client_id)),
            field("host", row.owner.map(host)),
            field("member_id", row.owner.map(|it| &*it.id)),
            field("metadata", commit.and_then(|it| it.metadata.as_deref())).json_only(),
        ])?;
    }
    report.table("members")?;
    group.members.iter().try_for_each(|member| {
        report.row(&[
            field("member_id", &*member.id),
            field("instance_id", member.instance_id.as_deref()),
            field("client_id", &*member.client_id),
            field("host", host(member)),
            field("partitions", member.partitions.as_ref().map(Vec::len)),
        ])
    })
}

/// Java prints an address with a slash before it.
fn host(member: &MemberDescription) -> &str {
    member.host.trim_start_matches('/')
}
