//! What a transaction's coordinator tells its partitions: that they are in it, and how it has ended.
//!
//! Both go by [`Shard::forward`], so each partition hears them in the order in which they were decided.

use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::oneshot;
use tokio::task::spawn_local;

use crate::broker::shard::Shard;
use crate::coordinator::transactions::{Target, Verdict};
use crate::kafka::format::transaction::Marker;
use crate::storage::{AppendCompletions, AppendError, StorageError, TransactionGrant};

impl Shard {
    /// Lets the transaction append to `targets`. That holds once each receiver has been closed.
    pub fn enrol(
        self: &Rc<Self>,
        enrolment: TransactionGrant,
        targets: &[Target],
    ) -> Vec<oneshot::Receiver<()>> {
        let enrol = |(owner, targets): (usize, Vec<Target>)| {
            let (done, waiting) = oneshot::channel();
            self.forward(owner, move |shard| {
                let partitions = targets.iter().filter_map(|it| shard.store.partition(it.id));
                partitions.for_each(|partition| partition.enrol(enrolment));
                drop(done);
            });
            waiting
        };
        self.by_owner(targets).into_iter().map(enrol).collect()
    }

    /// Sends the markers at once. The future gives the targets that have not durably got theirs.
    pub fn write_markers(
        self: &Rc<Self>,
        marker: Marker,
        targets: &[Target],
    ) -> impl Future<Output = Vec<Target>> + use<> {
        let append = |(owner, targets): (usize, Vec<Target>)| {
            let ((reply, outcomes), ids) =
                (oneshot::channel(), Vec::from_iter(targets.iter().map(|it| it.id)));
            self.forward(owner, move |shard| {
                let (receipts, now) = (AppendCompletions::new(ids.len(), reply), shard.clock.now());
                let batch = marker.to_batch(now);
                ids.into_iter()
                    .for_each(|id| shard.store.append(id, batch.clone(), now, receipts.issue()));
            });
            (targets, outcomes)
        };
        let tell_groups = |&target: &Target| {
            let (reply, done) = oneshot::channel();
            self.forward(self.owner(target.slot), move |shard| {
                shard.groups.post(target.id.index, move |groups, scene| {
                    groups.end_transaction(scene, marker);
                    groups.outbox.reply(reply, ());
                });
            });
            (target, done)
        };
        let appended = Vec::from_iter(self.by_owner(targets).into_iter().map(append));
        let told = Vec::from_iter(targets.iter().filter(|it| it.has_offsets).map(tell_groups));
        async move {
            let mut failed = Vec::new();
            for (targets, outcomes) in appended {
                let mut outcomes = outcomes.await.unwrap_or_default().into_iter();
                failed.extend(targets.into_iter().filter(|_| {
                    use {AppendError::*, StorageError::Removed};
                    !matches!(outcomes.next(), Some(Ok(_) | Err(NoPartition | Storage(Removed))))
                }));
            }
            for (target, done) in told {
                failed.extend(done.await.is_err().then_some(target));
            }
            failed
        }
    }

    /// Those that are written to directly.
    fn by_owner(&self, targets: &[Target]) -> BTreeMap<usize, Vec<Target>> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for target in targets.iter().filter(|it| !it.has_offsets) {
            parts.entry(self.owner(target.slot)).or_default().push(*target);
        }
        parts
    }
}

/// Tries once, and reports to the coordinator of this partition, which has this leader epoch.
pub fn carry_out(
    shard: Rc<Shard>,
    (partition, coordinator_epoch): (i32, i32),
    mut verdict: Verdict,
) {
    let marker =
        Marker { producer: verdict.producer, decision: verdict.decision, coordinator_epoch };
    let writing = shard.write_markers(marker, &verdict.targets);
    spawn_local(async move {
        verdict.targets = writing.await;
        shard
            .transactions
            .post(partition, |transactions, scene| transactions.marked(scene, verdict));
    });
}
