//! The rules for groups and their offsets.

use std::collections::BTreeMap;

use super::{Authorize, Context, Verdict, take_denied, topic_errors};
use crate::kafka::protocol::messages::*;
use crate::security::acl::Operation::*;
use crate::security::acl::Resource::{Group, Topic, TransactionalId};

whole_request_rules! {
    JoinGroupRequest: |cx, request| cx.denial(Read, Group(&request.group));
    SyncGroupRequest: |cx, request| cx.denial(Read, Group(&request.group));
    HeartbeatRequest: |cx, request| cx.denial(Read, Group(&request.group));
    LeaveGroupRequest: |cx, request| cx.denial(Read, Group(&request.group));
    // The coordinator keeps hidden topics out of a pattern's matches. An assignment is never cut
    // here, since the coordinator would take the member to have it, and not send it again.
    ConsumerGroupHeartbeatRequest: |cx, request| cx.denial(Read, Group(&request.group)).or_else(|| {
        request.topics.iter().flatten().find_map(|topic| cx.denial(Describe, Topic(topic)))
    });
}

impl Authorize for FindCoordinatorRequest {
    fn authorize(&mut self, cx: &Context, version: i16) -> Verdict<Self::Response> {
        let key_type = self.key_type;
        let denial = |key: &str| {
            cx.denial(Describe, if key_type == GROUP { Group(key) } else { TransactionalId(key) })
        };
        if version < FINDS_MANY_FROM {
            let Some(error) = denial(&self.key) else { return Verdict::Allow };
            return Verdict::Deny(FindCoordinatorResponse { error, ..Default::default() });
        }
        let coordinators = take_denied(&mut self.keys, |key| {
            Some(Coordinator { error: denial(key)?, key: key.clone(), ..Default::default() })
        });
        // With no key left the handler must not run, since it would create the coordinators' topic.
        if self.keys.is_empty() {
            return Verdict::Deny(FindCoordinatorResponse { coordinators, ..Default::default() });
        }
        Verdict::amend(|_, response: &mut Self::Response| {
            response.coordinators.extend(coordinators)
        })
    }
}

impl Authorize for OffsetCommitRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        if let Some(error) = cx.denial(Read, Group(&self.group)) {
            let topics = TopicErrors::for_each(self.partitions(), |_, _| error);
            return Verdict::Deny(OffsetCommitResponse { topics, ..Default::default() });
        }
        let deny = |TopicCommit { name, partitions }: &_| {
            let error = cx.denial(Read, Topic(name))?;
            Some(topic_errors(name, partitions.iter().map(|commit| commit.index), error))
        };
        Verdict::deny_items(&mut self.topics, deny, |response| &mut response.topics)
    }
}

impl Authorize for OffsetFetchRequest {
    fn authorize(&mut self, cx: &Context, version: i16) -> Verdict<Self::Response> {
        if version < FETCHES_MANY_FROM
            && let Some(error) = cx.denial(Describe, Group(&self.group))
        {
            // The oldest version has no error for the group, so each partition gets it.
            let named = self.topics.iter().flatten().filter(|_| version < GROUP_ERROR_FROM);
            let topics = named.map(|topic| CommittedTopic::refusing(topic, error)).collect();
            return Verdict::Deny(OffsetFetchResponse { error, topics, ..Default::default() });
        }
        let denied_groups = take_denied(&mut self.groups, |CommitsQuery { group, .. }| {
            let error = cx.denial(Describe, Group(group))?;
            Some(CommittedGroup { group: group.clone(), error, ..Default::default() })
        });
        let deny = |topic: &TopicPartitions| {
            Some(CommittedTopic::refusing(topic, cx.denial(Describe, Topic(&topic.name))?))
        };
        let denied_in = |topics: &mut Option<Vec<_>>| {
            topics.as_mut().map(|topics| take_denied(topics, deny)).unwrap_or_default()
        };
        // Older versions have the topics of one group, and newer ones a list of groups.
        let denied_topics = denied_in(&mut self.topics);
        let queries = self.groups.iter_mut();
        let mut denied_by_group: BTreeMap<_, _> =
            queries.map(|query| (query.group.clone(), denied_in(&mut query.topics))).collect();
        Verdict::amend(move |cx, response: &mut Self::Response| {
            let amend = |topics: &mut Vec<CommittedTopic>, denied: Vec<_>| {
                topics.retain(|topic| cx.may_see_topic(&topic.name));
                topics.extend(denied);
            };
            amend(&mut response.topics, denied_topics);
            for answer in response.groups.iter_mut().filter(|answer| !answer.error.is_error()) {
                let denied = denied_by_group.remove(&answer.group).unwrap_or_default();
                amend(&mut answer.topics, denied);
            }
            response.groups.extend(denied_groups);
        })
    }
}

impl Authorize for OffsetDeleteRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        if let Some(error) = cx.denial(Delete, Group(&self.group)) {
            return Verdict::Deny(OffsetDeleteResponse { error, ..Default::default() });
        }
        let denied = take_denied(&mut self.topics, |TopicPartitions { name, partitions }| {
            Some(topic_errors(name, partitions.iter().copied(), cx.denial(Read, Topic(name))?))
        });
        Verdict::amend(|_, response: &mut Self::Response| {
            response.topics.extend(denied.into_iter().filter(|_| !response.error.is_error()));
        })
    }
}

/// The list may have millions of entries, so its handler filters and encodes it a page at a time.
impl Authorize for ListGroupsRequest {
    fn authorize(&mut self, _: &Context, _: i16) -> Verdict<Self::Response> {
        Verdict::Allow
    }
}

impl Authorize for DescribeGroupsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let deny = |group: &String| {
            let error = cx.denial(Describe, Group(group))?;
            Some(DescribedGroup { group: group.clone(), error, ..Default::default() })
        };
        Verdict::deny_items(&mut self.groups, deny, |response| &mut response.groups)
    }
}

impl Authorize for ConsumerGroupDescribeRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let deny = |group: &str, error| DescribedConsumers {
            group: group.into(),
            error,
            ..Default::default()
        };
        let denied = take_denied(&mut self.groups, |group| {
            Some(deny(group, cx.denial(Describe, Group(group))?))
        });
        // A group is not described if its assignments would name a topic that the client may not
        // see.
        Verdict::amend(move |cx, response: &mut Self::Response| {
            for group in &mut response.groups {
                let members = group.members.iter();
                let assignments = members.flat_map(|member| [&member.assignment, &member.target]);
                let denial = assignments
                    .flat_map(|assignment| &assignment.topics)
                    .find_map(|topic| cx.denial_in::<Self>(Describe, Topic(&topic.name)));
                if let Some(error) = denial {
                    *group = deny(&group.group, error);
                }
            }
            response.groups.extend(denied);
        })
    }
}

impl Authorize for SapwoodGroupLagRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        if let Some(error) = cx.denial(Describe, Group(&self.group)) {
            return Verdict::Deny(SapwoodGroupLagResponse { error, ..Default::default() });
        }
        // The handler leaves out the transactional ids and the quotas that the client may not see.
        Verdict::amend(|cx, response: &mut Self::Response| {
            response.causes.retain(|cause| cx.may_see_topic(&cause.topic))
        })
    }
}

impl Authorize for DeleteGroupsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let deny = |group: &String| {
            Some(DeletedGroup { error: cx.denial(Delete, Group(group))?, group: group.clone() })
        };
        Verdict::deny_items(&mut self.groups, deny, |response| &mut response.groups)
    }
}
