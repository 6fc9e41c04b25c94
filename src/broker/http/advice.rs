//! `/advice`: the planner's formula, applied to this broker's own observations.

use std::sync::Arc;

use hyper::StatusCode;
use rustc_hash::FxHashMap;
use tokio::time::timeout;

use super::lag::{self, Detail};
use super::{HttpError, PageSources, in_the_background, planner};
use crate::base::PartitionId;
use crate::broker::shard::Inboxes;
use crate::catalog::{PartitionInfo, Topic, is_internal};
use crate::disk::Space;
use crate::planner::advice::disk::{BrokerDisk, StoredPartition, StoredTopic};
use crate::planner::advice::{Advice, Assumptions};
use crate::planner::disk::{Cleanup, DEFAULT_HEADROOM};
use crate::planner::history::Traffic;
use crate::planner::{Multiplier, ParseError, syntax};

pub struct AdviceQuery {
    /// The topic to advise on, or `None` for all but the internal ones.
    topic: Option<String>,
    assumed: Assumptions,
    /// The share of the disk to leave free.
    headroom: f64,
}

impl AdviceQuery {
    /// Parses a URL's query, or says what is wrong with it. The parameters are the flags of
    /// `sapwood advise`, with `_` for `-`.
    pub fn parse(query: &str) -> Result<Self, String> {
        let mut topic = None;
        let mut assumed = Assumptions::default();
        let mut downtime = None;
        let mut catch_up = None;
        let mut multiplier = None;
        let mut headroom = DEFAULT_HEADROOM;
        for (name, text) in form_urlencoded::parse(query.as_bytes()) {
            let invalid = |why: ParseError| format!("invalid value {text:?} for {name}: {why}");
            match &*name {
                "topic" => topic = Some(text.to_string()),
                "ingress" => assumed.ingress = Some(syntax::flow(&text).map_err(invalid)?),
                "egress" => assumed.egress = Some(syntax::flow(&text).map_err(invalid)?),
                "downtime" => downtime = Some(syntax::duration(&text).map_err(invalid)?),
                "catch_up" => catch_up = Some(syntax::nonzero_duration(&text).map_err(invalid)?),
                "multiplier" => multiplier = Some(text.parse().map_err(invalid)?),
                "headroom" => headroom = syntax::headroom(&text).map_err(invalid)?,
                _ => {
                    let known =
                        "topic, ingress, egress, downtime, catch_up, multiplier or headroom";
                    return Err(format!("there is no parameter {name:?}; expected {known}"));
                }
            }
        }
        if multiplier.is_some() && downtime.or(catch_up).is_some() {
            return Err("give multiplier, or downtime and catch_up, but not both".into());
        }
        assumed.multiplier =
            multiplier.unwrap_or_else(|| Multiplier::or_default(downtime, catch_up));
        Ok(Self { topic, assumed, headroom })
    }
}

impl PageSources {
    /// Makes the advice, as JSON.
    pub(super) async fn advise(self, query: AdviceQuery) -> Result<Vec<u8>, HttpError> {
        // The internal topics get no advice unless they are named, but they do take disk.
        let topics: Vec<_> = match &query.topic {
            None => self.catalog.topics().cloned().collect(),
            Some(name) => match self.catalog.topic(name) {
                Some(topic) => vec![topic.clone()],
                None => return Err((StatusCode::NOT_FOUND, format!("there is no topic {name:?}"))),
            },
        };
        let (report, observations, compacted, space) = tokio::join!(
            lag::gather(&self.inboxes, &self.catalog, Detail::Advice),
            self.observations(),
            self.compacted_bytes(&topics),
            timeout(Inboxes::GATHER_TIMEOUT, Space::of(self.data_dir.clone())),
        );
        // Advice that left out a group would be wrong without looking wrong.
        let Some(observations) = observations.filter(|_| report.unanswered == 0) else {
            let why = "its history or some of its groups cannot be read just now";
            return Err((StatusCode::SERVICE_UNAVAILABLE, why.into()));
        };
        let filesystem_bytes = space.ok().and_then(Result::ok).map(|space| space.total_bytes);
        let make = move || {
            let AdviceQuery { topic: named, assumed, headroom } = query;
            let mut advice = Advice { topics: Vec::new(), disk: None };
            let observed = planner::topics(topics.iter(), &report, &observations);
            for (topic, observed) in topics.iter().zip(observed) {
                let mut found = observed.advise(&assumed);
                let stored = self.stored(topic, &observed.traffic, &compacted);
                found.disk = Some(stored.advise(found.partitions, headroom));
                advice.topics.push(found);
            }
            if named.is_none() {
                let disks = advice.topics.iter().filter_map(|topic| topic.disk.as_ref());
                let journals =
                    self.catalog.defaults.journal_bytes().saturating_mul(self.shards.len() as u64);
                let other_bytes = journals.saturating_add(self.ballast.bytes());
                advice.disk = Some(BrokerDisk::of(disks, other_bytes, headroom, filesystem_bytes));
                advice.topics.retain(|topic| !is_internal(&topic.topic));
            }
            serde_json::to_vec(&advice).expect("every map in it has text for keys")
        };
        in_the_background(make).await
    }

    /// What compaction has left of each partition of the compacted ones among `topics`.
    async fn compacted_bytes(&self, topics: &[Arc<Topic>]) -> FxHashMap<PartitionId, u64> {
        let compacted = topics.iter().filter(|topic| topic.config.compact);
        let ids = compacted.flat_map(|topic| topic.partition_ids());
        let questions = Vec::from_iter(ids.map(|id| (id, id))).into_iter();
        let asking =
            self.inboxes.gather_from_partitions(&self.catalog, questions, |partition, id| {
                (id, partition.compacted_bytes())
            });
        asking.await.into_iter().flatten().collect()
    }

    fn stored<'a>(
        &self,
        topic: &'a Topic,
        traffic: &'a Traffic,
        compacted: &FxHashMap<PartitionId, u64>,
    ) -> StoredTopic<'a> {
        let stored = |(id, partition): (PartitionId, &PartitionInfo)| {
            let bounds = partition.bounds();
            StoredPartition {
                size_bytes: partition.status.size_bytes(),
                compacted_bytes: compacted.get(&id).copied().unwrap_or(0),
                offsets: bounds.high_watermark.0.abs_diff(bounds.start.0),
            }
        };
        let replicas = topic.partitions.iter().map(|partition| partition.leadership.replicas.len());
        StoredTopic {
            cleanup: Cleanup::new(&topic.config, &self.catalog.defaults),
            traffic,
            replication_factor: replicas.fold(1, usize::max) as u32,
            partitions: topic.partition_ids().zip(&topic.partitions).map(stored).collect(),
        }
    }
}
