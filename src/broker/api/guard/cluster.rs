//! The rules for the broker as a whole, and for its users, ACLs and quotas.

use std::collections::BTreeSet;

use super::{Context, Guarded, ON_CLUSTER, Verdict, denied};
use crate::kafka::protocol::messages::acls::*;
use crate::kafka::protocol::messages::api_versions::*;
use crate::kafka::protocol::messages::cluster::*;
use crate::kafka::protocol::messages::configs::*;
use crate::kafka::protocol::messages::log_dirs::*;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::messages::quotas::*;
use crate::kafka::protocol::messages::replicas::*;
use crate::kafka::protocol::messages::retention::*;
use crate::kafka::protocol::messages::sasl::*;
use crate::kafka::protocol::messages::users::*;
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
    SaslHandshakeRequest => SaslHandshakeResponse;
    SaslAuthenticateRequest => SaslAuthenticateResponse;
    DescribeClusterRequest => DescribeClusterResponse;
    DescribeQuorumRequest => DescribeQuorumResponse needs Describe;
    DescribeLogDirsRequest => DescribeLogDirsResponse needs Describe;
    ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse needs Describe;
    ListConfigResourcesRequest => ListConfigResourcesResponse needs DescribeConfigs;
    AclFilter => DescribeAclsResponse needs Describe;
    DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse needs Describe;
    DescribeClientQuotasRequest => DescribeClientQuotasResponse needs DescribeConfigs;
    // Even to ask, since the answer names topics and groups.
    SapwoodRetentionRequest => SapwoodRetentionResponse needs AlterConfigs;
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

impl Guarded for AlterPartitionReassignmentsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<AlterPartitionReassignmentsResponse> {
        let topics = self
            .topics
            .iter()
            .map(|it| outcomes(it.name.clone(), it.partitions.iter().map(|it| it.index)));
        Verdict::refuse_if(cx.denies(Alter, Cluster), || AlterPartitionReassignmentsResponse {
            error: ON_CLUSTER,
            topics: topics.collect(),
            ..Default::default()
        })
    }
}

impl Guarded for AlterReplicaLogDirsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<AlterReplicaLogDirsResponse> {
        let topics = self.dirs.iter().flat_map(|it| &it.topics).map(
            |TopicPartitions { name, partitions }| MovedTopic {
                name: name.clone(),
                partitions: partitions
                    .iter()
                    .map(|&index| MovedPartition { index, error: ON_CLUSTER })
                    .collect(),
            },
        );
        Verdict::refuse_if(cx.denies(Alter, Cluster), || AlterReplicaLogDirsResponse {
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

impl Guarded for AlterUserScramCredentialsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<AlterUserScramCredentialsResponse> {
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
        Verdict::refuse_if(cx.denies(Alter, Cluster), || AlterUserScramCredentialsResponse {
            users: BTreeSet::from_iter(names).into_iter().map(refuse).collect(),
            throttle_time_ms: 0,
        })
    }
}

impl Guarded for AlterClientQuotasRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<AlterClientQuotasResponse> {
        let entries = self.entries.iter().map(|it| AlteredQuotas {
            error: ON_CLUSTER,
            error_message: denied(),
            entity: it.entity.clone(),
        });
        Verdict::refuse_if(cx.denies(AlterConfigs, Cluster), || AlterClientQuotasResponse {
            entries: entries.collect(),
            throttle_time_ms: 0,
        })
    }
}
