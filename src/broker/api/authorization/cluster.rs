//! The rules for the broker as a whole, and for its users, ACLs and quotas.

use std::collections::BTreeSet;

use super::{Authorize, Context, Verdict, denial_message};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::security::acl::Operation::*;
use crate::security::acl::Resource::Cluster;

whole_request_rules! {
    ApiVersionsRequest: |_, _| None;
    SaslHandshakeRequest: |_, _| None;
    SaslAuthenticateRequest: |_, _| None;
    DescribeClusterRequest: |_, _| None;
    DescribeQuorumRequest: |cx, _| cx.denial(Describe, Cluster);
    DescribeLogDirsRequest: |cx, _| cx.denial(Describe, Cluster);
    ListPartitionReassignmentsRequest: |cx, _| cx.denial(Describe, Cluster);
    ListConfigResourcesRequest: |cx, _| cx.denial(DescribeConfigs, Cluster);
    DescribeAclsRequest: |cx, _| cx.denial(Describe, Cluster);
    DescribeUserScramCredentialsRequest: |cx, _| cx.denial(Describe, Cluster);
    DescribeClientQuotasRequest: |cx, _| cx.denial(DescribeConfigs, Cluster);
    // A request that only asks needs this right too, since the response names topics and groups.
    SapwoodRetentionRequest: |cx, _| cx.denial(AlterConfigs, Cluster);
}

fn outcomes(name: &str, indexes: impl Iterator<Item = i32>, error: ErrorCode) -> TopicOutcomes {
    let partitions = indexes.map(|index| PartitionOutcome { index, error, error_message: None });
    TopicOutcomes { name: name.into(), partitions: partitions.collect() }
}

impl Authorize for ElectLeadersRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let Some(error) = cx.denial(Alter, Cluster) else { return Verdict::Allow };
        let named = self.topics.iter().flatten();
        let topics =
            named.map(|topic| outcomes(&topic.name, topic.partitions.iter().copied(), error));
        Verdict::Deny(ElectLeadersResponse { error, topics: topics.collect(), throttle_time_ms: 0 })
    }
}

impl Authorize for AlterPartitionReassignmentsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let Some(error) = cx.denial(Alter, Cluster) else { return Verdict::Allow };
        let deny = |TopicToReassign { name, partitions }: &_| {
            outcomes(name, partitions.iter().map(|partition| partition.index), error)
        };
        let topics = self.topics.iter().map(deny).collect();
        Verdict::Deny(AlterPartitionReassignmentsResponse { error, topics, ..Default::default() })
    }
}

impl Authorize for AlterReplicaLogDirsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let Some(error) = cx.denial(Alter, Cluster) else { return Verdict::Allow };
        let named = self.dirs.drain(..).flat_map(|dir| dir.topics).collect();
        let topics = TopicErrors::for_each(named, |_, _| error);
        Verdict::Deny(AlterReplicaLogDirsResponse { topics, throttle_time_ms: 0 })
    }
}

impl Authorize for CreateAclsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let Some(error) = cx.denial(Alter, Cluster) else { return Verdict::Allow };
        let results = vec![CreatedAcl { error, error_message: denial_message() }; self.acls.len()];
        Verdict::Deny(CreateAclsResponse { results, throttle_time_ms: 0 })
    }
}

impl Authorize for DeleteAclsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let Some(error) = cx.denial(Alter, Cluster) else { return Verdict::Allow };
        let denied = DeletedAcls { error, error_message: denial_message(), acls: Vec::new() };
        let results = vec![denied; self.filters.len()];
        Verdict::Deny(DeleteAclsResponse { results, throttle_time_ms: 0 })
    }
}

impl Authorize for AlterUserScramCredentialsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let Some(error) = cx.denial(Alter, Cluster) else { return Verdict::Allow };
        let mut names = BTreeSet::from_iter(self.deletions.drain(..).map(|old| old.name));
        names.extend(self.upsertions.drain(..).map(|new| new.name));
        let deny = |name| AlteredUser { name, error, error_message: denial_message() };
        let users = names.into_iter().map(deny).collect();
        Verdict::Deny(AlterUserScramCredentialsResponse { users, throttle_time_ms: 0 })
    }
}

impl Authorize for AlterClientQuotasRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let Some(error) = cx.denial(AlterConfigs, Cluster) else { return Verdict::Allow };
        let deny = |entity| AlteredQuotas { error, error_message: denial_message(), entity };
        let entries = self.entries.drain(..).map(|entry| deny(entry.entity)).collect();
        Verdict::Deny(AlterClientQuotasResponse { entries, throttle_time_ms: 0 })
    }
}
