//! `sapwood group delete`.

use std::collections::{BTreeMap, BTreeSet};

use super::selection::{Indexes, Selection};
use crate::cli::bootstrap::Bootstrap;
use crate::cli::{Failure, Result, report, values};
use crate::client::Group;
use crate::kafka::protocol::messages::partitions::TopicPartitions;

/// Delete groups and their offsets or, with --topic, only that topic's offsets
///
/// If a group cannot be deleted, it carries on with the others and then exits 1.
#[derive(clap::Args)]
pub struct Delete {
    /// The groups' exact ids, not patterns
    #[arg(required = true, value_name = "GROUP", value_parser = values::wire_text())]
    groups: Vec<String>,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    selection: Selection,
}

impl Delete {
    pub async fn run(self) -> Result<()> {
        let cluster = self.bootstrap.cluster()?;
        let topics = self.selection.merged();
        let mut failure = None;
        let mut done = String::new();
        for id in BTreeSet::from_iter(self.groups) {
            let mut group = match Group::connect(cluster.clone(), id.clone()).await {
                Ok(group) => group,
                // The cluster cannot be reached, so the other groups would fail in the same way.
                Err(error) => {
                    failure = Some(Failure::new(error).after(failure));
                    break;
                }
            };
            if let Err(error) = delete(&mut group, &id, &topics, &mut done).await {
                failure = Some(error.after(failure));
            }
        }
        // The results are printed last, so that a closed pipe does not stop the later deletions.
        let printed = report::print(done);
        failure.map_or(printed, Err)
    }
}

/// Deletes a group, or only its offsets for `topics` if there are any. Adds a line to `done` for
/// each deletion.
async fn delete(
    group: &mut Group,
    id: &str,
    topics: &BTreeMap<String, Indexes>,
    done: &mut String,
) -> Result<()> {
    if topics.is_empty() {
        group.delete_groups().await?;
        *done += &format!("deleted group {id:?}\n");
        return Ok(());
    }
    let commits = group.commits().await?;
    let mut to_delete = Vec::new();
    for (name, indexes) in topics {
        let is_chosen = |index: &i32| indexes.as_ref().is_none_or(|chosen| chosen.contains(index));
        let committed = commits.keys().filter(|(topic, _)| topic == name).map(|(_, index)| *index);
        let partitions: Vec<_> = committed.filter(is_chosen).collect();
        if partitions.is_empty() {
            let part = if indexes.is_some() { "those partitions of " } else { "" };
            return Err(Failure::new(format!(
                "group {id:?} has no offsets for {part}topic {name:?}; `sapwood group describe` shows what it has"
            )));
        }
        to_delete.push(TopicPartitions { name: name.clone(), partitions });
    }
    // Each topic gets its own request, because the broker may refuse some and not others.
    let mut errors = Vec::new();
    for topic in to_delete {
        let what = format!("{} of the offsets of group {id:?}", topic.partitions.len());
        match group.offset_delete(&topic).await {
            Ok(()) => *done += &format!("deleted {what} for topic {:?}\n", topic.name),
            Err(error) => errors.push(error),
        }
    }
    Failure::of_each(errors)
}
