//! The `range` assignor, which Kafka's Java client and librdkafka both offer by default.

use std::collections::BTreeMap;

use crate::kafka::protocol::Versioned;
use crate::kafka::protocol::messages::classic_group::*;
use crate::kafka::protocol::messages::partitions::TopicPartitions;

pub const NAME: &str = "range";
/// The version in which subscriptions and assignments are encoded. Every client reads it, and the
/// assignor needs nothing newer.
pub const VERSION: i16 = 0;

/// How many partitions each topic has.
pub type PartitionCounts = BTreeMap<String, i32>;

/// The topics that a member subscribes to. One whose subscription cannot be read gets nothing, so
/// that the others are not held up.
pub fn topics_of(member: &JoinedMember) -> Vec<String> {
    Subscription::decode(&member.metadata).unwrap_or_default().topics
}

/// Cuts each topic into one run of partitions for each of its subscribers. The first runs are the
/// longest: 5 partitions among 3 members are 0-1, 2-3 and 4.
pub fn assign(mut members: Vec<JoinedMember>, counts: &PartitionCounts) -> Vec<MemberAssignment> {
    // Static members are ordered by the ids that outlast their restarts, and so keep their partitions.
    members.sort_by_cached_key(|JoinedMember { instance_id, member_id, .. }| {
        (instance_id.is_none(), instance_id.clone(), member_id.clone())
    });
    let subscriptions: Vec<_> = members.iter().map(topics_of).collect();
    let mut assignments = vec![Assignment::default(); members.len()];
    for (name, &count) in counts {
        let subscribers = (0..members.len()).filter(|&at| subscriptions[at].contains(name));
        let among = subscribers.clone().count() as i32;
        let start = |place: i32| place * (count / among) + place.min(count % among);
        for (place, at) in (0..count).zip(subscribers) {
            let partitions = (start(place)..start(place + 1)).collect();
            assignments[at].topics.push(TopicPartitions { name: name.clone(), partitions });
        }
    }
    let encode = |(member, assignment): (JoinedMember, Assignment)| MemberAssignment {
        member_id: member.member_id,
        assignment: assignment.encode(VERSION),
    };
    members.into_iter().zip(assignments).map(encode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(id: &str, topics: &[&str]) -> JoinedMember {
        let topics = topics.iter().map(|&name| name.into()).collect();
        let metadata = Subscription { topics, ..Default::default() }.encode(3);
        JoinedMember { member_id: id.into(), instance_id: None, metadata }
    }

    fn shares(members: Vec<JoinedMember>, counts: &[(&str, i32)]) -> Vec<String> {
        let counts = counts.iter().map(|&(name, count)| (name.into(), count)).collect();
        let show = |member: MemberAssignment| {
            let topics = Assignment::decode(&member.assignment).unwrap().topics.into_iter();
            let topics = topics.map(|topic| format!(" {}{:?}", topic.name, topic.partitions));
            member.member_id + &topics.collect::<String>()
        };
        assign(members, &counts).into_iter().map(show).collect()
    }

    #[test]
    fn each_topic_is_shared_among_its_own_subscribers() {
        let members = vec![member("c", &["t", "u"]), member("a", &["t"]), member("b", &["u", "t"])];
        let expected = ["a t[0, 1]", "b t[2, 3] u[0]", "c t[4]"];
        assert_eq!(shares(members, &[("t", 5), ("u", 1), ("unwanted", 2)]), expected);
    }

    #[test]
    fn static_members_come_first_and_an_unreadable_one_gets_nothing() {
        let fixed = JoinedMember { instance_id: Some("i".into()), ..member("z", &["t", "absent"]) };
        let unreadable = JoinedMember { member_id: "a".into(), ..Default::default() };
        let members = vec![unreadable, member("b", &["t"]), fixed];
        assert_eq!(shares(members, &[("t", 3), ("absent", 0)]), ["z t[0, 1]", "a", "b t[2]"]);
    }
}
