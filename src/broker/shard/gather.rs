//! Gathers answers from many groups or partitions at once, for metrics and the planner. Whatever a
//! stuck shard has not answered within a timeout is left out.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Coordinator, Inboxes, Shard};
use crate::base::PartitionId;
use crate::catalog::Snapshot;
use crate::coordinator::{CoordinatorContext, GroupCoordinator};
use crate::storage::Partition;

/// A shard answers for this many partitions at a time, and serves clients in between.
const PARTITIONS_AT_ONCE: usize = 256;

impl Inboxes {
    /// How long to wait for a shard's answers.
    pub const GATHER_TIMEOUT: Duration = Duration::from_secs(2);

    /// Asks every group coordinator. Returns all their answers, and how many coordinators did not
    /// answer. A whole shard that did not answer counts as one.
    pub async fn gather_from_groups<T: Send + 'static>(
        &self,
        ask: impl Fn(&mut GroupCoordinator, CoordinatorContext<'_>) -> Vec<T> + Copy + Send + 'static,
    ) -> (Vec<T>, usize) {
        self.gather_from_coordinators(ask).await
    }

    /// Like [`Self::gather_from_groups`], for the coordinators of either kind.
    pub async fn gather_from_coordinators<C: Coordinator, T: Send + 'static>(
        &self,
        ask: impl Fn(&mut C, CoordinatorContext<'_>) -> Vec<T> + Copy + Send + 'static,
    ) -> (Vec<T>, usize) {
        let deadline = Instant::now() + Self::GATHER_TIMEOUT;
        let ask_shard = |shard| timeout_at(deadline, self.ask_coordinators(shard, ask));
        let mut found = Vec::new();
        let mut unanswered = 0;
        for answers in join_all((0..self.count()).map(ask_shard)).await {
            let answers = answers.ok().flatten();
            unanswered += usize::from(answers.is_none());
            for answer in answers.unwrap_or_default() {
                match timeout_at(deadline, answer).await {
                    Ok(Ok(more)) => found.extend(more),
                    _ => unanswered += 1,
                }
            }
        }
        (found, unanswered)
    }

    /// Runs `ask` on every shard, and returns the answers that came in time.
    pub async fn gather_from_shards<T: Send + 'static>(
        &self,
        ask: impl AsyncFnOnce(Rc<Shard>) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let asking = (0..self.count())
            .map(|shard| timeout(Self::GATHER_TIMEOUT, self.ask(shard, ask.clone())));
        join_all(asking).await.into_iter().flatten().flatten().collect()
    }

    /// Calls `answer` for each question, on the shard that owns its partition. The answers are in
    /// the order of the questions, with `None` for a partition that is gone, offline or too slow.
    pub async fn gather_from_partitions<Q: Send + 'static, T: Send + 'static>(
        &self,
        catalog: &Snapshot,
        questions: impl Iterator<Item = (PartitionId, Q)>,
        answer: impl Fn(&Partition, Q) -> T + Copy + Send + 'static,
    ) -> Vec<Option<T>> {
        let mut answers = Vec::new();
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for (at, (id, question)) in questions.enumerate() {
            let topic = catalog.topic_by_id(id.topic);
            if let Some(partition) = topic.and_then(|topic| topic.partition(id.index)) {
                by_shard
                    .entry(self.owner(partition.placement))
                    .or_default()
                    .push((at, id, question));
            }
            answers.push(None);
        }
        let asking = by_shard.into_iter().map(|(owner, questions)| {
            let asking = self.ask(owner, async move |shard| {
                let mut found = Vec::with_capacity(questions.len());
                for (at, id, question) in questions {
                    let online = shard.store.partition(id).filter(|found| found.bounds().is_ok());
                    found.push((at, online.map(|partition| answer(&partition, question))));
                    if found.len().is_multiple_of(PARTITIONS_AT_ONCE) {
                        tokio::task::yield_now().await;
                    }
                }
                found
            });
            timeout(Self::GATHER_TIMEOUT, asking)
        });
        for (at, answer) in join_all(asking).await.into_iter().flatten().flatten().flatten() {
            answers[at] = answer;
        }
        answers
    }
}
