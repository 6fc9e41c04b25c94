//! `/advice`: the planner's formula, applied to this broker's own observations.

use std::sync::Arc;

use hyper::StatusCode;
use rustc_hash::FxHashMap;
use serde::Serialize;
use tokio::time::timeout;

use super::body::{PIECE_BYTES, Piece, PieceMaker};
use super::lag::{self, Detail, Reports};
use super::planner::{self, Reader};
use super::{HttpError, PageSources};
use crate::base::memory::Charge;
use crate::base::{PartitionId, Uuid};
use crate::broker::observer::Observations;
use crate::broker::shard::Inboxes;
use crate::catalog::{PartitionInfo, Topic, is_internal};
use crate::disk::Space;
use crate::planner::advice::disk::{BrokerDisk, StoredPartition, StoredTopic, TopicDisk};
use crate::planner::advice::{Assumptions, TopicAdvice};
use crate::planner::disk::{Cleanup, DEFAULT_HEADROOM};
use crate::planner::history::Traffic;
use crate::planner::{Multiplier, ParseError, syntax};

/// The memory of a group in a topic, which has one node of a map at least, and of each backlog.
const READER_BYTES: usize = size_of::<Reader>() + 420;
const BACKLOG_BYTES: usize = 50;
/// The memory of a topic while it waits for its turn, and of its disk's figures after that.
const TOPIC_BYTES: usize = size_of::<Arc<Topic>>() + size_of::<TopicDisk>();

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

/// One response. It is the JSON of [`crate::planner::advice::Advice`], made a topic at a time.
pub struct AdvicePage {
    sources: PageSources,
    query: AdviceQuery,
    observations: Arc<Observations>,
    /// The topics that have yet to be advised on.
    topics: std::vec::IntoIter<Arc<Topic>>,
    readers: FxHashMap<Uuid, Vec<Reader>>,
    compacted: FxHashMap<PartitionId, u64>,
    filesystem_bytes: Option<u64>,
    /// The disk of each topic so far, for the broker's.
    disks: Vec<TopicDisk>,
    is_first: bool,
    /// The memory of all the above.
    pub bytes: usize,
    _charge: Charge,
}

impl PieceMaker for AdvicePage {
    fn next_piece(&mut self) -> Piece {
        let mut bytes = if self.is_first { br#"{"topics":["#.to_vec() } else { Vec::new() };
        while bytes.len() < PIECE_BYTES {
            let Some(topic) = self.topics.next() else {
                bytes.extend(br#"],"disk":"#);
                write_json(&mut bytes, &self.query.topic.is_none().then(|| self.broker_disk()));
                bytes.push(b'}');
                return Piece { bytes, is_last: true };
            };
            let advice = self.advise(&topic);
            // The internal topics get no advice unless they are named, but they do take disk.
            if self.query.topic.is_some() || !is_internal(&topic.name) {
                bytes.extend((!std::mem::take(&mut self.is_first)).then_some(b','));
                write_json(&mut bytes, &advice);
            }
            self.disks.extend(advice.disk);
        }
        Piece { bytes, is_last: false }
    }
}

impl AdvicePage {
    fn advise(&mut self, topic: &Topic) -> TopicAdvice {
        let mut readers = self.readers.remove(&topic.id).unwrap_or_default();
        readers.sort_unstable_by(|a, b| a.group.cmp(&b.group));
        let observed = planner::observed_topic(topic, &mut readers, &self.observations);
        let mut advice = observed.advise(&self.query.assumed);
        let stored = self.sources.stored(topic, &observed.traffic, &self.compacted);
        advice.disk = Some(stored.advise(advice.partitions, self.query.headroom));
        advice
    }

    fn broker_disk(&self) -> BrokerDisk {
        let PageSources { catalog, shards, ballast, .. } = &self.sources;
        let journals = catalog.defaults.journal_bytes().saturating_mul(shards.len() as u64);
        let other_bytes = journals.saturating_add(ballast.bytes());
        BrokerDisk::of(self.disks.iter(), other_bytes, self.query.headroom, self.filesystem_bytes)
    }
}

fn write_json(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("every map in it has text for keys");
}

impl PageSources {
    /// Gathers what the advice is made from.
    pub(super) async fn advise(self, query: AdviceQuery) -> Result<AdvicePage, HttpError> {
        let topics: Vec<_> = match &query.topic {
            None => self.catalog.topics().cloned().collect(),
            Some(name) => match self.catalog.topic(name) {
                Some(topic) => vec![topic.clone()],
                None => return Err((StatusCode::NOT_FOUND, format!("there is no topic {name:?}"))),
            },
        };
        // Advice that left out a group would be wrong without looking wrong.
        let unavailable = || {
            let why = "its history or some of its groups cannot be read just now";
            (StatusCode::SERVICE_UNAVAILABLE, why.into())
        };
        let observations = self.observations().await.ok_or_else(unavailable)?;
        let (readers, compacted, space) = tokio::join!(
            self.readers(query.topic.as_deref(), &observations),
            self.compacted_bytes(&topics),
            timeout(Inboxes::GATHER_TIMEOUT, Space::of(self.data_dir.clone())),
        );
        let readers = readers.ok_or_else(unavailable)?;
        let footprint = |reader: &Reader| READER_BYTES + reader.backlogs.len() * BACKLOG_BYTES;
        let bytes =
            readers.values().flatten().map(footprint).sum::<usize>() + topics.len() * TOPIC_BYTES;
        Ok(AdvicePage {
            _charge: self.budget().charge(bytes),
            sources: self,
            query,
            observations,
            topics: topics.into_iter(),
            readers,
            compacted,
            filesystem_bytes: space.ok().and_then(Result::ok).map(|space| space.total_bytes),
            disks: Vec::new(),
            is_first: true,
            bytes,
        })
    }

    /// The groups that read the topic `named`, or each topic. It is `None` if some are missing.
    async fn readers(
        &self,
        named: Option<&str>,
        observed: &Observations,
    ) -> Option<FxHashMap<Uuid, Vec<Reader>>> {
        let catalog = &self.catalog;
        let inboxes = &self.inboxes.without_stuck(Inboxes::GATHER_TIMEOUT).await;
        let is_wanted = |topic: &str| named.is_none_or(|named| named == topic);
        let mut readers = FxHashMap::<_, Vec<_>>::default();
        let mut reports = Reports::start(inboxes, catalog, true).await;
        while let Some(mut piece) = reports.next().await {
            piece.retain(|report| report.offsets.iter().any(|offset| is_wanted(&offset.topic)));
            for group in lag::measure(inboxes, catalog, piece, Detail::Advice).await {
                let topics = planner::topics_read(catalog, &group);
                for (topic, lags) in topics.filter(|(topic, _)| is_wanted(&topic.name)) {
                    let reader = Reader::new(observed, &group, topic, lags);
                    readers.entry(topic.id).or_default().push(reader);
                }
            }
        }
        (reports.unanswered == 0).then_some(readers)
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
