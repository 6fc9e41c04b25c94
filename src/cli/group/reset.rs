//! `sapwood group reset`.

use std::collections::BTreeMap;

use super::selection::{Indexes, Selection};
use crate::base::clock::{Clock, SystemClock};
use crate::base::{Offset, Timestamp};
use crate::cli::bootstrap::Bootstrap;
use crate::cli::report::{Format, field, note};
use crate::cli::{Failure, values};
use crate::client::{Admin, ClientError, Group, Offsets};
use crate::kafka::protocol::messages::metadata::TopicMetadata;
use crate::kafka::protocol::messages::offsets::{EARLIEST, LATEST};

/// Move a group's offsets: all that it has committed, or those of --topic
///
/// Only shows the old and new offsets, unless --execute is given. New offsets are kept within the
/// log. The group must have no live members.
#[derive(clap::Args)]
pub struct Reset {
    /// The group, which with --topic need not exist yet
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
    /// To the oldest record
    #[arg(long)]
    to_earliest: bool,
    /// To the end, skipping all that is there
    #[arg(long)]
    to_latest: bool,
    /// To this offset
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first record at or after this time: 2030-01-31T12:00:00Z, or milliseconds since 1970
    #[arg(long, value_name = "TIME", value_parser = values::timestamp)]
    to_datetime: Option<Timestamp>,
    /// To this long ago: 90s, 2h30m, 7d or PT15M
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    by_duration: Option<i64>,
    /// Forward by N offsets, or back if N is negative
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
}

#[derive(Clone, Copy)]
enum Target {
    Offset(Offset),
    Time(Timestamp),
    Shift(i64),
}

impl TargetFlags {
    fn target(&self) -> Target {
        let ago = self.by_duration.map(|millis| Timestamp((SystemClock.now().0 - millis).max(0)));
        let edge = if self.to_earliest { 0 } else { i64::MAX };
        match (self.to_datetime.or(ago), self.shift_by) {
            (Some(time), _) => Target::Time(time),
            (_, Some(shift)) => Target::Shift(shift),
            _ => Target::Offset(Offset(self.to_offset.unwrap_or(edge))),
        }
    }
}

impl Reset {
    pub async fn run(self) -> Result<(), Failure> {
        let Self { group: id, bootstrap, selection, target, execute, format } = self;
        let (mut topics, target) = (selection.merged(), target.target());
        let cluster = bootstrap.cluster()?;
        let mut group = Group::connect(cluster.clone(), id.clone()).await?;
        let mut old = BTreeMap::<_, Offsets>::new();
        match group.describe().await {
            Err(ClientError::NoGroup(_)) if !topics.is_empty() => {}
            Err(error) => return Err(error.into()),
            Ok(it) if !it.members.is_empty() => return Err(ClientError::GroupInUse(id).into()),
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

        let (mut admin, mut new) = (Admin::connect(cluster).await?, BTreeMap::new());
        for (name, indexes) in topics {
            match admin.topic(&name).await {
                Err(ClientError::NoTopic(_)) if resets_all => {
                    note(format_args!("topic {name:?} no longer exists, and is left out"));
                }
                topic => {
                    let (topic, old) =
                        (narrow(topic?, indexes)?, old.entry(name.clone()).or_default());
                    new.insert(name.clone(), plan(&mut admin, &name, &topic, old, target).await?);
                }
            }
        }
        if new.is_empty() {
            return Err(Failure::new(format!(
                "group {id:?} has no offsets; name a topic with --topic"
            )));
        }
        match execute {
            true => group.reset(&new).await?,
            false => note("nothing is changed without --execute"),
        }
        format.print(|report| {
            report.table("offsets")?;
            for (name, offsets) in &new {
                for (index, offset) in offsets {
                    report.row(&[
                        field("topic", &**name),
                        field("partition", *index),
                        field("old_offset", old[name].get(index).copied()),
                        field("new_offset", *offset),
                    ])?;
                }
            }
            Ok(())
        })
    }
}

/// Keeps the chosen partitions, so that the others' leaders need not be up.
fn narrow(mut topic: TopicMetadata, indexes: Indexes) -> Result<TopicMetadata, ClientError> {
    let Some(indexes) = indexes else { return Ok(topic) };
    let count = topic.partitions.len() as i32;
    topic.partitions.retain(|partition| indexes.contains(&partition.index));
    match indexes.range(count..).next() {
        Some(&index) => Err(ClientError::NoPartition { index, count }),
        None => Ok(topic),
    }
}

async fn plan(
    admin: &mut Admin,
    name: &str,
    topic: &TopicMetadata,
    old: &Offsets,
    target: Target,
) -> Result<Offsets, Failure> {
    let mut offsets_at = async |timestamp| {
        let (offsets, errors) = admin.offsets(name, topic, timestamp).await;
        Failure::of_each(errors).map(|()| offsets)
    };
    let (firsts, ends) = (offsets_at(EARLIEST).await?, offsets_at(LATEST).await?);
    let at_time = match target {
        Target::Time(time) => offsets_at(time).await?,
        _ => Offsets::new(),
    };
    let place = |index| {
        let unanswered = || ClientError::Unanswered(format!("partition {index} of {name:?}"));
        let (&first, &end) = firsts.get(&index).zip(ends.get(&index)).ok_or_else(unanswered)?;
        let wanted = match (target, old.get(&index)) {
            (Target::Offset(offset), _) => offset,
            (Target::Time(_), _) => at_time.get(&index).copied().unwrap_or(end),
            (Target::Shift(shift), Some(old)) => Offset(old.0.saturating_add(shift)),
            (Target::Shift(_), None) => {
                return Err(Failure::new(format!(
                    "partition {index} of {name:?} has no offset to shift; leave it out, or use --to-offset"
                )));
            }
        };
        Ok((index, wanted.max(first).min(end)))
    };
    topic.partitions.iter().map(|partition| place(partition.index)).collect()
}
