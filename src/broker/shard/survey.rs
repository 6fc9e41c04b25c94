//! Questions for many groups or partitions at once, from outside the shards. What a stuck shard has
//! not said in time is left out.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout, timeout_at};

use super::Inboxes;
use crate::base::PartitionId;
use crate::catalog::Snapshot;
use crate::coordinator::{CoordinatorContext, Groups};
use crate::storage::Partition;

/// A shard looks at this many at a time, and serves clients in between.
const PARTITIONS_AT_ONCE: usize = 256;

impl Inboxes {
    pub const PATIENCE: Duration = Duration::from_secs(2);

    /// Also gives how many coordinators did not answer. A shard that did not counts as one.
    pub async fn survey_groups<T: Send + 'static>(
        &self,
        ask: impl Fn(&mut Groups, CoordinatorContext<'_>) -> Vec<T> + Copy + Send + 'static,
    ) -> (Vec<T>, usize) {
        let deadline = Instant::now() + Self::PATIENCE;
        let asking =
            (0..self.count()).map(|it| timeout_at(deadline, self.ask_coordinators(it, ask)));
        let (mut found, mut silent) = (Vec::new(), 0);
        for answers in join_all(asking).await {
            let answers = answers.ok().flatten();
            silent += usize::from(answers.is_none());
            for answer in answers.unwrap_or_default() {
                match timeout_at(deadline, answer).await {
                    Ok(Ok(more)) => found.extend(more),
                    _ => silent += 1,
                }
            }
        }
        (found, silent)
    }

    /// An answer for each question, in order. A partition that is gone or offline gives none.
    pub async fn survey_partitions<Q: Send + 'static, T: Send + 'static>(
        &self,
        catalog: &Snapshot,
        questions: impl Iterator<Item = (PartitionId, Q)>,
        look: impl Fn(&Partition, Q) -> T + Copy + Send + 'static,
    ) -> Vec<Option<T>> {
        let (mut answers, mut by_shard) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (id, question) in questions {
            if let Some(it) = catalog.topic_by_id(id.topic).and_then(|it| it.partition(id.index)) {
                by_shard.entry(self.owner(it.slot)).or_default().push((
                    answers.len(),
                    id,
                    question,
                ));
            }
            answers.push(None);
        }
        let asking = by_shard.into_iter().map(|(owner, questions)| {
            let asking = self.ask(owner, async move |shard| {
                let mut found = Vec::with_capacity(questions.len());
                for (done, (place, id, question)) in (1..).zip(questions) {
                    let partition = shard.store.partition(id).filter(|it| it.bounds().is_ok());
                    found.push((place, partition.map(|it| look(&it, question))));
                    if done % PARTITIONS_AT_ONCE == 0 {
                        tokio::task::yield_now().await;
                    }
                }
                found
            });
            timeout(Self::PATIENCE, asking)
        });
        for (place, answer) in join_all(asking).await.into_iter().flatten().flatten().flatten() {
            answers[place] = answer;
        }
        answers
    }
}
