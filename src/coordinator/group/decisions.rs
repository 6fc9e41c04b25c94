//! The log's lines about what a group's coordinator does by itself, without being asked.
//!
//! Each is written once its records are durable. The log limits the lines of the target
//! `coordinator`, so thousands of groups may go at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::GroupContext;

/// A line names at most this many topics.
const MAX_TOPICS: usize = 10;

/// The offsets that one event has deleted.
pub struct Deleted {
    pub offsets: usize,
    pub topics: BTreeSet<Arc<str>>,
}

/// The deadline that a member has missed.
#[derive(Clone, Copy)]
pub enum Missed {
    Session,
    Rebalance,
}

impl Deleted {
    fn topic_list(&self) -> String {
        let named = self.topics.iter().take(MAX_TOPICS).map(|topic| &**topic);
        let more = (self.topics.len() > MAX_TOPICS).then_some("...");
        Vec::from_iter(named.chain(more)).join(",")
    }
}

pub fn expired_offsets(cx: &mut GroupContext<'_>, deleted: Deleted) {
    if deleted.offsets > 0 {
        once_durable(cx, move |group| {
            let topics = deleted.topic_list();
            let offsets = deleted.offsets;
            tracing::info!(target: "coordinator", group, offsets, topics, "a group's offsets expired");
        });
    }
}

pub fn deleted_orphans(cx: &mut GroupContext<'_>, deleted: Deleted) {
    if deleted.offsets > 0 {
        once_durable(cx, move |group| {
            let topics = deleted.topic_list();
            let offsets = deleted.offsets;
            tracing::info!(
                target: "coordinator", group, offsets, topics,
                "dropped a group's offsets in deleted topics"
            );
        });
    }
}

pub fn removed_group(cx: &mut GroupContext<'_>) {
    once_durable(cx, |group| {
        tracing::info!(target: "coordinator", group, "removed a group with no members or offsets");
    });
}

pub fn removed_member(cx: &mut GroupContext<'_>, id: &str, client: (&str, &str), missed: Missed) {
    let (client_id, host) = client;
    let [member_id, client_id, host] =
        [id, client_id, host.trim_start_matches('/')].map(String::from);
    let why = match missed {
        Missed::Session => "its session timed out",
        Missed::Rebalance => "it was too slow in a rebalance",
    };
    once_durable(cx, move |group| {
        tracing::info!(
            target: "coordinator", group, member_id, client_id, host,
            "removed a member because {why}"
        );
    });
}

fn once_durable(cx: &mut GroupContext<'_>, log: impl FnOnce(&str) + 'static) {
    let group = cx.group_id.to_owned();
    cx.outbox.when_durable(move || log(&group));
}
