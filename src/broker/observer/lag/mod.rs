//! How far behind each group is, and why. Unlike the rest of the observer, this runs when a scrape
//! or a request asks, and costs nothing otherwise.
//!
//! 1. `reports.rs` collects the groups from their coordinators. Each piece goes through the steps
//!    below before the next is collected.
//! 2. `measure.rs` compares the groups' offsets with their partitions.
//! 3. `cases.rs` picks the topics in which a group may be behind.
//! 4. `readers.rs` finds the connections on which the group's consumers fetch.
//! 5. `facts.rs` puts all that into the form that `coordinator/lag` judges.
//!
//! A request does all this on a shard, so each loop over connections or topics yields as it goes.

mod cases;
mod facts;
mod measure;
mod readers;
mod reports;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::time::Instant;

use self::cases::{TransactionNames, add_traffic, cases};
use self::facts::{Evidence, GroupFacts};
pub use self::measure::{Detail, GroupLag, PartitionLag, measure};
use self::readers::Readers;
pub use self::reports::Reports;
use crate::base::clock::{Clock, SystemClock};
use crate::broker::shard::{Inboxes, Shard};
use crate::catalog::Snapshot;
use crate::coordinator::lag::Findings;

/// Why each group is behind.
pub struct Explanation {
    /// The findings of each group, in the order in which the groups were given.
    pub findings: Vec<Arc<Findings>>,
    /// The user that each quota's entity names, if it names one.
    pub quota_users: HashMap<Arc<str>, Arc<str>>,
}

/// Explains groups, in as many pieces as they come in. It asks the shards about their connections
/// and transactions only once, and only if a group may be behind.
pub struct Explainer<'a> {
    inboxes: &'a Inboxes,
    catalog: &'a Snapshot,
    readers: Option<Readers>,
    transactions: TransactionNames,
}

/// Explains these groups alone.
pub async fn explain(inboxes: &Inboxes, catalog: &Snapshot, groups: &[GroupLag]) -> Explanation {
    let mut explainer = Explainer::new(inboxes, catalog);
    let findings = explainer.explain(groups).await;
    let quotas = explainer.readers.iter().flat_map(Readers::quotas);
    let quota_users = quotas.filter_map(|quota| Some((quota.entity.clone(), quota.user.clone()?)));
    Explanation { findings, quota_users: quota_users.collect() }
}

impl<'a> Explainer<'a> {
    pub fn new(inboxes: &'a Inboxes, catalog: &'a Snapshot) -> Self {
        Self { inboxes, catalog, readers: None, transactions: TransactionNames::default() }
    }

    /// The findings of each group, in order.
    pub async fn explain(&mut self, groups: &[GroupLag]) -> Vec<Arc<Findings>> {
        let Self { inboxes, catalog, .. } = *self;
        let mut cases = Vec::from_iter((0..groups.len()).flat_map(|at| cases(catalog, groups, at)));
        if self.readers.is_none() && cases.iter().any(|case| case.may_be_read(&groups[case.group]))
        {
            let report = async |shard: Rc<Shard>| shard.clients.reports().await;
            let clients = inboxes.gather_from_shards(report).await.into_iter().flatten();
            self.readers = Some(Readers::new(clients).await);
        }
        let transactions = self.transactions.of(inboxes, catalog, &cases).await;
        add_traffic(inboxes, catalog, groups, &mut cases).await;

        let now = Instant::now();
        let mut nobody = Readers::default();
        let readers = self.readers.as_mut().unwrap_or(&mut nobody);
        let mut evidence = Evidence { readers, transactions, now, time: SystemClock.now() };
        let mut cases = cases.into_iter().peekable();
        let mut all = Vec::with_capacity(groups.len());
        let keeps_up = Arc::<Findings>::default();
        for (at, group) in groups.iter().enumerate() {
            let mut findings = keeps_up.clone();
            if cases.peek().is_some_and(|case| case.group == at) {
                let own = std::iter::from_fn(|| cases.next_if(|case| case.group == at));
                findings = Arc::new(GroupFacts::new(group).judge(own, &mut evidence).await);
            }
            group.consumers.last_findings.set(now, &findings);
            all.push(findings);
        }
        all
    }
}
