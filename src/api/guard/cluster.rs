//! The rules for the broker as a whole, and for its users, ACLs and quotas.

use std::collections::BTreeSet;

use super::{Context, Guarded, ON_CLUSTER, Verdict, denied};
use crate::protocol::messages::acls::*;
use crate::protocol::messages::api_versions::*;
use crate::protocol::messages::cluster::*;
use crate::protocol::messages::configs::*;
use crate::protocol::messages::log_dirs::*;
use crate::protocol::messages::partitions::TopicPartitions;
use crate::protocol::messages::quotas::*;
use crate::protocol::messages::replicas::*;
use crate::protocol::messages::retention::*;
use crate::protocol::messages::sasl::*;
use crate::protocol::messages::users::*;
use crate::security::acl::Operation::*;
use crate::security::acl::Resource::Cluster;

/// For requests that need no right, or one on the cluster and have one error for their whole.
macro_rules! plain_rules {
    ($($request:ident => $response:ident $(needs $operation:ident)?;)*) => {$(
        impl Guarded for $request {
            fn screen(&mut self, _cx: &Context, _: i16) -> Verdict<$response> {
                $(if _cx.denies($operation, Cluster) {
                    return Verdict::Refuse($response { error: ON_CLUSTER, ..Default::default() });
                })?
                Verdict::Pass
            }
        }
    )*};
}

plain_rules! {
    ApiVersionsRequest => ApiVersionsResponse;
    HandshakeRequest => HandshakeResponse;
    AuthenticateRequest => AuthenticateResponse;
    DescribeClusterRequest => DescribeClusterResponse;
    DescribeQuorumRequest => DescribeQuorumResponse needs Describe;
    DescribeLogDirsRequest => DescribeLogDirsResponse needs Describe;
    ListReassignmentsRequest => ListReassignmentsResponse needs Describe;
    ListConfigResourcesRequest => ListConfigResourcesResponse needs DescribeConfigs;
    AclFilter => DescribeAclsResponse needs Describe;
    DescribeUsersRequest => DescribeUsersResponse needs Describe;
    DescribeQuotasRequest => DescribeQuotasResponse needs DescribeConfigs;
    // Even to ask, since the answer names topics and groups.
    RetentionRequest => RetentionResponse needs AlterConfigs;
}

fn outcomes(name: String, indexes: impl Iterator<Item = i32>) -> TopicOutcomes {
    let partitions =
        indexes.map(|index| PartitionOutcome { index, error: ON_CLUSTER, error_message: None });
    TopicOutcomes { name, partitions: partitions.collect() }
}

impl Guarded for ElectLeadersRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<ElectLeadersResponse> {
        let topics = self
            .topics
            .iter()
            .flatten()
            .map(|it| outcomes(it.name.clone(), it.partitions.iter().copied()));
        Verdict::refuse_if(cx.denies(Alter, Cluster), || ElectLeadersResponse {
            error: ON_CLUSTER,
            topics: topics.collect(),
            throttle_time_ms: 0,
        })
    }
}

impl Guarded for ReassignRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<ReassignResponse> {
        let topics = self
            .topics
            .iter()
            .map(|it| outcomes(it.name.clone(), it.partitions.iter().map(|it| it.index)));
        Verdict::refuse_if(cx.denies(Alter, Cluster), || ReassignResponse {
            error: ON_CLUSTER,
            topics: topics.collect(),
            ..Default::default()
        })
    }
}

impl Guarded for MoveReplicasRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<MoveReplicasResponse> {
        let topics = self.dirs.iter().flat_map(|it| &it.topics).map(
            |TopicPartitions { name, partitions }| MovedTopic {
                name: name.clone(),
                partitions: partitions
                    .iter()
                    .map(|&index| MovedPartition { index, error: ON_CLUSTER })
                    .collect(),
            },
        );
        Verdict::refuse_if(cx.denies(Alter, Cluster), || MoveReplicasResponse {
            topics: topics.collect(),
            throttle_time_ms: 0,
        })
    }
}

impl Guarded for CreateAclsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<CreateAclsResponse> {
        let results =
            self.acls.iter().map(|_| CreatedAcl { error: ON_CLUSTER, error_message: denied() });
        Verdict::refuse_if(cx.denies(Alter, Cluster), || CreateAclsResponse {
            results: results.collect(),
            throttle_time_ms: 0,
        })
    }
}

impl Guarded for DeleteAclsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<DeleteAclsResponse> {
        let results = self.filters.iter().map(|_| DeletedAcls {
            error: ON_CLUSTER,
            error_message: denied(),
            acls: Vec::new(),
        });
        Verdict::refuse_if(cx.denies(Alter, Cluster), || DeleteAclsResponse {
            results: results.collect(),
            throttle_time_ms: 0,
        })
    }
}

impl Guarded for AlterUsersRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<AlterUsersResponse> {
        let names = self
            .deletions
            .iter()
            .map(|it| &it.name)
            .chain(self.upsertions.iter().map(|it| &it.name));
        let refuse = |name: &String| AlteredUser {
            name: name.clone(),
            error: ON_CLUSTER,
            error_message: denied(),
        };
        Verdict::refuse_if(cx.denies(Alter, Cluster), || AlterUsersResponse {
            users: BTreeSet::from_iter(names).into_iter().map(refuse).collect(),
            throttle_time_ms: 0,
        })
    }
}

impl Guarded for AlterQuotasRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<AlterQuotasResponse> {
        let entries = self.entries.iter().map(|it| AlteredQuotas {
            error: ON_CLUSTER,
            error_message: denied(),
            entity: it.entity.clone(),
        });
        Verdict::refuse_if(cx.denies(AlterConfigs, Cluster), || AlterQuotasResponse {
            entries: entries.collect(),
            throttle_time_ms: 0,
        })
    }
}
