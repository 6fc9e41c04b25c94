//! A member of a group under the classic protocol. It subscribes to one topic and offers the
//! `range` assignor.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::offsets::{Commit, topic_commit};
use super::range::{self, PartitionCounts};
use super::{Group, first_error};
use crate::client::{ClientError, Offsets, ReadEpochs, Result};
use crate::kafka::protocol::messages::classic_group::*;
use crate::kafka::protocol::messages::committed_offsets::OffsetCommitRequest;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::{ErrorCode, Request, Versioned};

/// The Java client's default, which every broker allows.
const SESSION_TIMEOUT_MS: i32 = 45_000;
const REBALANCE_TIMEOUT_MS: i32 = 60_000;
const REJOIN_AFTER: Duration = Duration::from_millis(100);
/// Heartbeats are frequent because only they tell of a rebalance, and the whole group waits until
/// this member has heard.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
/// How often the leader checks whether a topic has grown. No other member would start the rebalance
/// that assigns the new partitions.
const RECOUNT_EVERY: Duration = Duration::from_secs(5);

pub struct Member {
    group: Group,
    topic: String,
    /// The member id, which is empty until the coordinator has given one.
    id: String,
    generation: i32,
    /// The partition counts that this member assigned, if it leads this generation. Otherwise it is
    /// empty.
    counts: PartitionCounts,
    recount_at: Instant,
}

impl Member {
    pub fn new(group: Group, topic: String) -> Self {
        let counts = PartitionCounts::new();
        Self { group, topic, id: String::new(), generation: -1, counts, recount_at: Instant::now() }
    }

    /// Takes part in a rebalance, and returns the partitions that are now this member's.
    pub async fn join(&mut self) -> Result<Vec<i32>> {
        loop {
            let error = match self.join_and_sync().await {
                Err(error) if error.demands_rejoin() => error,
                // Other members may have a longer rebalance timeout than ours. A broker that has
                // hung fails in another way, when the next connection is opened.
                Err(error @ ClientError::Silent { api, .. })
                    if api == JoinGroupRequest::API.name =>
                {
                    error
                }
                done => return done,
            };
            if error.code() == Some(ErrorCode::UNKNOWN_MEMBER_ID) {
                self.id.clear();
            }
            sleep(REJOIN_AFTER).await;
        }
    }

    /// The group's commits, for those of `partitions` that have one.
    pub async fn committed(&mut self, partitions: &[i32]) -> Result<BTreeMap<i32, Commit>> {
        let topic = TopicPartitions { name: self.topic.clone(), partitions: partitions.into() };
        let commits = self.group.offset_fetch(Some(vec![topic]), true).await?;
        Ok(commits.into_iter().map(|((_, index), commit)| (index, commit)).collect())
    }

    pub async fn commit(&mut self, offsets: &Offsets, epochs: &ReadEpochs) -> Result<()> {
        let mut topic = topic_commit(&self.topic, offsets);
        for partition in &mut topic.partitions {
            partition.leader_epoch = epochs.before(partition.index, partition.offset);
        }
        let request = OffsetCommitRequest {
            group: self.group.id.clone(),
            member_epoch: self.generation,
            member_id: self.id.clone(),
            topics: vec![topic],
            ..Default::default()
        };
        self.group.offset_commit(&request).await
    }

    /// Runs `work`, and each second sends a heartbeat and calls `on_heartbeat`. Returns `None`, and
    /// drops the work, if the member must join again.
    ///
    /// The work is not polled during those requests, so it stops while the coordinator is out of
    /// reach. And no request is dropped half-way, which could let a commit land after a later one.
    pub async fn heartbeat_during<T>(
        &mut self,
        work: impl Future<Output = T>,
        mut on_heartbeat: impl AsyncFnMut(&mut Self) -> Result<()>,
    ) -> Result<Option<T>> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                () = sleep(HEARTBEAT_EVERY) => {}
                done = &mut work => return Ok(Some(done)),
            }
            let tick = async {
                self.heartbeat().await?;
                on_heartbeat(self).await?;
                self.topics_have_changed().await
            };
            match tick.await {
                Ok(false) => {}
                Err(error) if !error.demands_rejoin() => return Err(error),
                _ => return Ok(None),
            }
        }
    }

    /// Leaves the group, so that the others need not wait for this member's session to time out.
    pub async fn leave_group(self) -> Result<()> {
        let Self { mut group, id, .. } = self;
        if id.is_empty() {
            return Ok(());
        }
        let members = vec![LeavingMember { member_id: id.clone(), ..Default::default() }];
        let request = LeaveGroupRequest { group: group.id.clone(), member_id: id, members };
        let error = |response: &LeaveGroupResponse| match response.error {
            ErrorCode::NONE => first_error(&response.members, |member| member.error),
            error => error,
        };
        match group.call(&request, error).await {
            Err(error) if !error.demands_rejoin() => Err(error),
            _ => Ok(()),
        }
    }

    async fn join_and_sync(&mut self) -> Result<Vec<i32>> {
        let mut joined = self.join_group().await?;
        if joined.error == ErrorCode::MEMBER_ID_REQUIRED {
            joined = self.join_group().await?;
        }
        self.sync_group(joined).await
    }

    /// Sends SyncGroup, with everyone's assignments if this member is the leader, and returns its own.
    async fn sync_group(&mut self, joined: JoinGroupResponse) -> Result<Vec<i32>> {
        self.generation = joined.generation;
        // Only the leader is told the members, so a follower counts and assigns nothing.
        let topics = joined.members.iter().flat_map(range::topics_of);
        self.counts = self.count_partitions(topics.map(|name| (name, 0)).collect()).await?;
        let request = SyncGroupRequest {
            group: self.group.id.clone(),
            generation: self.generation,
            member_id: self.id.clone(),
            instance_id: None,
            protocol_type: Some(CONSUMER_PROTOCOL.into()),
            protocol: Some(range::NAME.into()),
            assignments: range::assign(joined.members, &self.counts),
        };
        let bytes = self.group.call(&request, |response| response.error).await?.assignment;
        let assignment = match Assignment::decode(&bytes) {
            Err(_) if bytes.is_empty() => Assignment::default(),
            decoded => decoded.map_err(|_| ClientError::BadAssignment(request.group))?,
        };
        let ours = assignment.topics.into_iter().filter(|topic| topic.name == self.topic);
        Ok(ours.flat_map(|topic| topic.partitions).collect())
    }

    /// Sends JoinGroup. `MEMBER_ID_REQUIRED` is no error for a new member: it brings the id to join
    /// with.
    async fn join_group(&mut self) -> Result<JoinGroupResponse> {
        let subscription = Subscription { topics: vec![self.topic.clone()], ..Default::default() };
        let metadata = subscription.encode(range::VERSION);
        let request = JoinGroupRequest {
            group: self.group.id.clone(),
            session_timeout_ms: SESSION_TIMEOUT_MS,
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            member_id: self.id.clone(),
            protocol_type: CONSUMER_PROTOCOL.into(),
            protocols: vec![Protocol { name: range::NAME.into(), metadata }],
            ..Default::default()
        };
        let error = |response: &JoinGroupResponse| match response.error {
            ErrorCode::MEMBER_ID_REQUIRED if request.member_id.is_empty() => ErrorCode::NONE,
            error => error,
        };
        let response = self.group.call(&request, error).await?;
        self.id.clone_from(&response.member_id);
        Ok(response)
    }

    async fn heartbeat(&mut self) -> Result<()> {
        let request = HeartbeatRequest {
            group: self.group.id.clone(),
            generation: self.generation,
            member_id: self.id.clone(),
            instance_id: None,
        };
        self.group.call(&request, |response| response.error).await.map(drop)
    }

    async fn topics_have_changed(&mut self) -> Result<bool> {
        let is_due = Instant::now() >= self.recount_at;
        Ok(is_due && self.count_partitions(self.counts.clone()).await? != self.counts)
    }

    /// Brings `counts` up to date. A topic that does not exist has no partitions.
    async fn count_partitions(&mut self, mut counts: PartitionCounts) -> Result<PartitionCounts> {
        self.recount_at = Instant::now() + RECOUNT_EVERY;
        if counts.is_empty() {
            return Ok(counts);
        }
        let names: Vec<_> = counts.keys().map(String::as_str).collect();
        let response = self.group.brokers.metadata(Some(&names), false).await?;
        for topic in response.topics {
            counts.extend(topic.name.map(|name| (name, topic.partitions.len() as i32)));
        }
        Ok(counts)
    }
}
