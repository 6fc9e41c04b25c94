//! The rules for groups and their offsets.

use std::collections::BTreeMap;

use super::{
    Context, Guarded, ON_GROUP, ON_TOPIC, ON_TRANSACTION, Verdict, topic_errors, withheld,
};
use crate::kafka::protocol::messages::classic_group::*;
use crate::kafka::protocol::messages::commits::*;
use crate::kafka::protocol::messages::consumer_group::*;
use crate::kafka::protocol::messages::coordinator::*;
use crate::kafka::protocol::messages::groups::*;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::security::acl::Operation::*;
use crate::security::acl::Resource::{Cluster, Group, Topic, TransactionalId};

impl Guarded for FindCoordinatorRequest {
    fn screen(&mut self, cx: &Context, version: i16) -> Verdict<FindCoordinatorResponse> {
        let key_type = self.key_type;
        let refusal = |key: &str| match key_type {
            GROUP => cx.denies(Describe, Group(key)).then_some(ON_GROUP),
            _ => cx.denies(Describe, TransactionalId(key)).then_some(ON_TRANSACTION),
        };
        if version < FINDS_MANY_FROM {
            return refusal(&self.key).map_or(Verdict::Pass, |error| {
                Verdict::Refuse(FindCoordinatorResponse { error, ..Default::default() })
            });
        }
        let coordinators = withheld(&mut self.keys, |key| {
            Some(Coordinator { error: refusal(key)?, key: key.clone(), ..Default::default() })
        });
        match self.keys.is_empty() {
            true => Verdict::Refuse(FindCoordinatorResponse { coordinators, ..Default::default() }),
            false => Verdict::amend(|_, response: &mut FindCoordinatorResponse| {
                response.coordinators.extend(coordinators)
            }),
        }
    }
}

impl Guarded for JoinGroupRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<JoinGroupResponse> {
        Verdict::refuse_if(cx.denies(Read, Group(&self.group)), || JoinGroupResponse {
            error: ON_GROUP,
            ..Default::default()
        })
    }
}

impl Guarded for SyncGroupRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<SyncGroupResponse> {
        Verdict::refuse_if(cx.denies(Read, Group(&self.group)), || SyncGroupResponse {
            error: ON_GROUP,
            ..Default::default()
        })
    }
}

impl Guarded for HeartbeatRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<HeartbeatResponse> {
        Verdict::refuse_if(cx.denies(Read, Group(&self.group)), || HeartbeatResponse {
            error: ON_GROUP,
            ..Default::default()
        })
    }
}

impl Guarded for LeaveGroupRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<LeaveGroupResponse> {
        Verdict::refuse_if(cx.denies(Read, Group(&self.group)), || LeaveGroupResponse {
            error: ON_GROUP,
            ..Default::default()
        })
    }
}

impl Guarded for ConsumerGroupHeartbeatRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<ConsumerGroupHeartbeatResponse> {
        let refuse =
            |error| Verdict::Refuse(ConsumerGroupHeartbeatResponse { error, ..Default::default() });
        if cx.denies(Read, Group(&self.group)) {
            return refuse(ON_GROUP);
        }
        if self.topics.iter().flatten().any(|it| cx.denies(Describe, Topic(it))) {
            return refuse(ON_TOPIC);
        }
        // The coordinator keeps hidden topics out of a pattern's matches. An assignment is never cut
        // here, since the coordinator would take the member to have it, and not send it again.
        Verdict::Pass
    }
}

impl Guarded for OffsetCommitRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<OffsetCommitResponse> {
        if cx.denies(Read, Group(&self.group)) {
            let topics = TopicErrors::for_each(self.partitions(), |_, _| ON_GROUP);
            return Verdict::Refuse(OffsetCommitResponse { topics, ..Default::default() });
        }
        Verdict::withhold(
            &mut self.topics,
            |it| &mut it.topics,
            |TopicCommit { name, partitions }| {
                cx.denies(Read, Topic(name))
                    .then(|| topic_errors(name, partitions.iter().map(|it| it.index), ON_TOPIC))
            },
        )
    }
}

impl Guarded for OffsetFetchRequest {
    fn screen(&mut self, cx: &Context, version: i16) -> Verdict<OffsetFetchResponse> {
        if version < FETCHES_MANY_FROM && cx.denies(Describe, Group(&self.group)) {
            let named =
                self.topics.as_deref().filter(|_| version < GROUP_ERROR_FROM).unwrap_or_default();
            let topics = named.iter().map(|it| CommittedTopic::refusing(it, ON_GROUP)).collect();
            return Verdict::Refuse(OffsetFetchResponse {
                error: ON_GROUP,
                topics,
                ..Default::default()
            });
        }
        let refused = withheld(&mut self.groups, |CommitsQuery { group, .. }| {
            cx.denies(Describe, Group(group)).then(|| CommittedGroup {
                group: group.clone(),
                error: ON_GROUP,
                topics: Vec::new(),
            })
        });
        let hidden_in = |topics: &mut Option<Vec<_>>| {
            let refuse = |it: &TopicPartitions| {
                cx.denies(Describe, Topic(&it.name)).then(|| CommittedTopic::refusing(it, ON_TOPIC))
            };
            topics.as_mut().map(|topics| withheld(topics, refuse)).unwrap_or_default()
        };
        let of_one = hidden_in(&mut self.topics);
        let mut of_many = BTreeMap::from_iter(
            self.groups.iter_mut().map(|it| (it.group.clone(), hidden_in(&mut it.topics))),
        );
        Verdict::amend(move |cx, response: &mut OffsetFetchResponse| {
            let each = response.groups.iter_mut().filter(|it| !it.error.is_error());
            let each =
                each.map(|it| (&mut it.topics, of_many.remove(&it.group).unwrap_or_default()));
            for (topics, hidden) in each.chain([(&mut response.topics, of_one)]) {
                topics.retain(|it| cx.may_see_topic(&it.name));
                topics.extend(hidden);
            }
            response.groups.extend(refused);
        })
    }
}

impl Guarded for OffsetDeleteRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<OffsetDeleteResponse> {
        if cx.denies(Delete, Group(&self.group)) {
            return Verdict::Refuse(OffsetDeleteResponse { error: ON_GROUP, ..Default::default() });
        }
        let refused = withheld(&mut self.topics, |TopicPartitions { name, partitions }| {
            cx.denies(Read, Topic(name))
                .then(|| topic_errors(name, partitions.iter().copied(), ON_TOPIC))
        });
        Verdict::amend(|_, response: &mut OffsetDeleteResponse| {
            response.topics.extend(refused.into_iter().filter(|_| !response.error.is_error()));
        })
    }
}

impl Guarded for ListGroupsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<ListGroupsResponse> {
        if cx.may(Describe, Cluster) {
            return Verdict::Pass;
        }
        Verdict::amend(|cx, response: &mut ListGroupsResponse| {
            response.groups.retain(|it| cx.may(Describe, Group(&it.group)))
        })
    }
}

impl Guarded for DescribeGroupsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<DescribeGroupsResponse> {
        Verdict::withhold(
            &mut self.groups,
            |it| &mut it.groups,
            |group| {
                cx.denies(Describe, Group(group)).then(|| DescribedGroup {
                    group: group.clone(),
                    error: ON_GROUP,
                    ..Default::default()
                })
            },
        )
    }
}

impl Guarded for ConsumerGroupDescribeRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<ConsumerGroupDescribeResponse> {
        let refuse = |group: &String, error| DescribedConsumers {
            group: group.clone(),
            error,
            ..Default::default()
        };
        let refused = withheld(&mut self.groups, |group| {
            cx.denies(Describe, Group(group)).then(|| refuse(group, ON_GROUP))
        });
        Verdict::amend(move |cx, response: &mut ConsumerGroupDescribeResponse| {
            for group in &mut response.groups {
                let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target]);
                if assignments
                    .flat_map(|it| &it.topics)
                    .any(|it| cx.denies(Describe, Topic(&it.name)))
                {
                    *group = refuse(&group.group, ON_TOPIC);
                }
            }
            response.groups.extend(refused);
        })
    }
}

impl Guarded for DeleteGroupsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<DeleteGroupsResponse> {
        Verdict::withhold(
            &mut self.groups,
            |it| &mut it.groups,
            |group| {
                cx.denies(Delete, Group(group))
                    .then(|| DeletedGroup { group: group.clone(), error: ON_GROUP })
            },
        )
    }
}
