//! Every group's report, a piece at a time.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::broker::shard::Inboxes;
use crate::catalog::{OFFSETS_TOPIC, Snapshot};
use crate::coordinator::{CoordinatorContext, CoordinatorState, GroupCoordinator, GroupReport};

/// A coordinator reports on about this many groups, offsets and members at a time, which takes its
/// shard a fraction of a millisecond. A group is never split.
const PIECE_SIZE: usize = 2000;

/// Goes through the coordinators one after another, so that it holds one piece however many groups
/// there are, and the shards serve their clients between pieces.
pub struct Reports<'a> {
    inboxes: &'a Inboxes,
    with_owners: bool,
    /// The coordinators that have more to report. The last is the one being asked.
    remaining: Vec<Coordinator>,
    /// The group that it last reported on.
    after: Option<Arc<str>>,
    /// How many coordinators have not answered in time, so that some of their groups are missing.
    pub unanswered: usize,
}

#[derive(Clone, Copy)]
struct Coordinator {
    shard: usize,
    /// The index of its partition of `__consumer_offsets`.
    index: i32,
}

impl<'a> Reports<'a> {
    /// The reports name each partition's owner only if asked to.
    pub async fn start(inboxes: &'a Inboxes, catalog: &Snapshot, with_owners: bool) -> Self {
        let partitions = catalog.topic(OFFSETS_TOPIC).into_iter().flat_map(|all| &all.partitions);
        let shards = partitions.map(|partition| inboxes.owner(partition.placement));
        let remaining =
            shards.zip(0..).map(|(shard, index)| Coordinator { shard, index }).collect();
        let mut reports = Self { inboxes, with_owners, remaining, after: None, unanswered: 0 };
        reports.drop_empty_and_silent().await;
        reports
    }

    /// The next piece, or `None` after the last.
    pub async fn next(&mut self) -> Option<Vec<GroupReport>> {
        loop {
            let coordinator = *self.remaining.last()?;
            let after = self.after.take();
            let with_owners = self.with_owners;
            let asking = coordinator.ask(self.inboxes, move |groups, cx| {
                groups.reports_after(cx, after.as_deref(), PIECE_SIZE, with_owners)
            });
            let answer = asking.await;
            if let Some([.., last]) = answer.as_deref() {
                self.after = Some(last.group.clone());
                return answer;
            }
            self.remaining.pop();
            if answer.is_none() {
                self.unanswered += 1;
                self.drop_empty_and_silent().await;
            }
        }
    }

    /// Asks all coordinators at once whether they have any group, so that those which are loading
    /// or on a stuck shard cost one timeout together.
    async fn drop_empty_and_silent(&mut self) {
        let has_groups =
            |groups: &mut GroupCoordinator, _: CoordinatorContext<'_>| groups.usage().count > 0;
        let asking = self.remaining.iter().map(|each| each.ask(self.inboxes, has_groups));
        let answers = join_all(asking).await;
        self.unanswered += answers.iter().filter(|answer| answer.is_none()).count();
        let mut answers = answers.into_iter();
        self.remaining.retain(|_| answers.next() == Some(Some(true)));
    }
}

impl Coordinator {
    /// Returns `None` if there is no answer in time.
    async fn ask<T: Send + 'static>(
        self,
        inboxes: &Inboxes,
        question: impl FnOnce(&mut GroupCoordinator, CoordinatorContext<'_>) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        let posting = inboxes.send(self.shard, move |shard| {
            shard.groups.post(self.index, move |groups, cx| {
                let answer = question(groups, cx);
                groups.outbox().reply(reply, answer);
            });
        });
        let asking = async {
            posting.await;
            answer.await.ok()
        };
        timeout(Inboxes::GATHER_TIMEOUT, asking).await.ok()?
    }
}
