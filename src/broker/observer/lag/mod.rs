//! How far behind each group is, and why. Unlike the rest of the observer, this runs when a scrape
//! or a request asks, and costs nothing otherwise.
//!
//! 1. `measure.rs` compares the groups' offsets with their partitions.
//! 2. `cases.rs` picks the topics in which a group may be behind.
//! 3. `readers.rs` finds the connections on which the group's consumers fetch.
//! 4. `facts.rs` puts all that into the form that `coordinator/lag` judges.
//!
//! A request does all this on a shard, so each loop over connections or topics yields as it goes.

mod cases;
mod facts;
mod measure;
mod readers;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::time::Instant;

use self::cases::{add_traffic, cases, name_transactions};
use self::facts::{Evidence, GroupFacts};
pub use self::measure::{Detail, GroupLag, LagReport, PartitionLag, gather, measure};
use self::readers::Readers;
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

pub async fn explain(inboxes: &Inboxes, catalog: &Snapshot, groups: &[GroupLag]) -> Explanation {
    let mut cases: Vec<_> = (0..groups.len()).flat_map(|at| cases(catalog, groups, at)).collect();
    let mut clients = Vec::new();
    if cases.iter().any(|case| case.may_be_read(&groups[case.group])) {
        let report = async |shard: Rc<Shard>| shard.clients.reports().await;
        clients.extend(inboxes.gather_from_shards(report).await.into_iter().flatten());
    }
    let transactions = name_transactions(inboxes, catalog, &cases).await;
    add_traffic(inboxes, catalog, groups, &mut cases).await;

    let now = Instant::now();
    let readers = Readers::new(&clients).await;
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
    let quotas = clients.iter().filter_map(|client| client.quota.as_ref());
    let quota_users = quotas.filter_map(|quota| Some((quota.entity.clone(), quota.user.clone()?)));
    Explanation { findings: all, quota_users: quota_users.collect() }
}
