//! `sapwood group reset`.

use std::collections::BTreeMap;
use std::iter::repeat;

use super::selection::Selection;
use crate::base::clock::{Clock, SystemClock};
use crate::base::{Offset, Timestamp};
use crate::cli::bootstrap::Bootstrap;
use crate::cli::report::{Format, field, note};
use crate::cli::{Failure, Result, values};
use crate::client::{Admin, ClientError, Group, Offsets, ResetTarget};

/// Move a group's offsets: all that it has committed, or those of --topic
///
/// Without --execute, it only shows the old and new offsets. A new offset is kept between the start
/// and the end of its partition. The group must have no live members.
#[derive(clap::Args)]
pub struct Reset {
    /// The group to reset; with --topic, it need not exist yet
    #[arg(value_parser = values::wire_text())]
    group: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    target: TargetFlags,
    /// Commit the new offsets
    #[arg(long, alias = "apply")]
    execute: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct TargetFlags {
    /// Move to the oldest record
    #[arg(long)]
    to_earliest: bool,
    /// Move to the end, skipping every record that is there
    #[arg(long)]
    to_latest: bool,
    /// Move to this offset
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// Move to the first record at or after this time: 2030-01-31T12:00:00Z, or milliseconds since
    /// 1970
    #[arg(long, value_name = "TIME", value_parser = values::timestamp)]
    to_datetime: Option<Timestamp>,
    /// Move to the first record since this long ago: 90s, 2h30m, 7d or PT15M
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    by_duration: Option<i64>,
    /// Move forward by N offsets, or back if N is negative
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
}

impl TargetFlags {
    fn target(&self) -> ResetTarget {
        let ago = self.by_duration.map(|millis| Timestamp((SystemClock.now().0 - millis).max(0)));
        let edge = if self.to_earliest { 0 } else { i64::MAX };
        match (self.to_datetime.or(ago), self.shift_by) {
            (Some(time), _) => ResetTarget::Time(time),
            (_, Some(shift)) => ResetTarget::Shift(shift),
            _ => ResetTarget::Offset(Offset(self.to_offset.unwrap_or(edge))),
        }
    }
}

impl Reset {
    pub async fn run(self) -> Result<()> {
        let Self { group: id, bootstrap, selection, target, execute, format } = self;
        let mut topics = selection.merged();
        let target = target.target();
        let cluster = bootstrap.cluster()?;
        let mut group = Group::connect(cluster.clone(), id.clone()).await?;
        let mut old = BTreeMap::<_, Offsets>::new();
        match group.describe().await {
            Err(ClientError::NoGroup(_)) if !topics.is_empty() => {}
            Err(error) => return Err(error.into()),
            Ok(found) if !found.members.is_empty() => {
                return Err(ClientError::GroupInUse(id).into());
            }
            Ok(_) => {
                for ((name, index), commit) in group.commits().await? {
                    old.entry(name).or_default().insert(index, commit.offset);
                }
            }
        }
        let resets_all = topics.is_empty();
        if resets_all {
            let indexes = |offsets: &Offsets| Some(offsets.keys().copied().collect());
            topics.extend(old.iter().map(|(name, offsets)| (name.clone(), indexes(offsets))));
        }

        let mut admin = Admin::connect(cluster).await?;
        let mut new = BTreeMap::new();
        for (name, indexes) in topics {
            let committed = old.entry(name.clone()).or_default();
            match admin.plan_reset(&name, indexes, committed, target).await {
                Err(errors) if resets_all && matches!(errors[..], [ClientError::NoTopic(_)]) => {
                    note(format_args!("topic {name:?} no longer exists, and is left out"));
                }
                offsets => _ = new.insert(name, offsets?),
            }
        }
        if new.is_empty() {
            let why = format!("group {id:?} has no offsets; name a topic with --topic");
            return Err(Failure::new(why));
        }
        if execute {
            group.reset(&new).await?;
        } else {
            note("nothing is changed without --execute");
        }
        let rows = new.iter().flat_map(|(name, offsets)| repeat(name).zip(offsets));
        format.print(|report| {
            report.table("offsets", rows, |(name, (index, offset))| {
                [
                    field("topic", &**name),
                    field("partition", *index),
                    field("old_offset", old[name].get(index).copied()),
                    field("new_offset", *offset),
                ]
            })
        })
    }
}
