//! The assignors `range` and `uniform`, as pure functions. A member is known by its index in a
//! list.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use rustc_hash::FxHashMap;

use crate::base::config::Assignor;
use crate::base::{PartitionId, Uuid};

/// The most passes in which `uniform` evens out loads. One is enough when all members read the same
/// topics.
const LEVELLING_PASSES: usize = 16;

#[derive(Debug)]
pub struct SubscribedTopic {
    pub id: Uuid,
    /// How many of its partitions are to be assigned, from the first on.
    pub partitions: usize,
    /// The indexes of the members that may read it. The list is sorted, and never empty.
    pub subscribers: Vec<usize>,
}

impl SubscribedTopic {
    fn partitions(&self) -> impl Iterator<Item = PartitionId> + use<> {
        let topic = self.id;
        (0..).take(self.partitions).map(move |index| PartitionId { topic, index })
    }
}

/// Returns each member's new target, given its `previous` one.
pub fn assign(
    assignor: Assignor,
    topics: &[SubscribedTopic],
    previous: &[&BTreeSet<PartitionId>],
) -> Vec<BTreeSet<PartitionId>> {
    let mut targets = vec![BTreeSet::new(); previous.len()];
    match assignor {
        Assignor::Range => topics.iter().for_each(|topic| range(topic, &mut targets)),
        Assignor::Uniform => uniform(topics, previous, &mut targets),
    }
    let total: usize = topics.iter().map(|topic| topic.partitions).sum();
    assert_eq!(targets.iter().map(BTreeSet::len).sum::<usize>(), total);
    targets
}

/// Gives each subscriber a run of the partitions. Topics of one size are cut alike, so a member
/// gets the same keys of each.
fn range(topic: &SubscribedTopic, targets: &mut [BTreeSet<PartitionId>]) {
    let count = topic.subscribers.len();
    let mut partitions = topic.partitions();
    for (at, &member) in topic.subscribers.iter().enumerate() {
        let share = topic.partitions / count + usize::from(at < topic.partitions % count);
        targets[member].extend(partitions.by_ref().take(share));
    }
}

/// Evens out the members' loads, moving as few partitions as it can.
fn uniform(
    topics: &[SubscribedTopic],
    previous: &[&BTreeSet<PartitionId>],
    targets: &mut [BTreeSet<PartitionId>],
) {
    let owners = previous.iter().enumerate();
    let owners: FxHashMap<_, _> =
        owners.flat_map(|(member, had)| had.iter().map(move |&one| (one, member))).collect();
    // The partitions with the fewest subscribers are placed first, since they leave the least
    // choice.
    let mut by_subscribers = BTreeMap::<_, Vec<PartitionId>>::new();
    for topic in topics {
        let key = (topic.subscribers.len(), &topic.subscribers[..]);
        by_subscribers.entry(key).or_default().extend(topic.partitions());
    }

    let mut loads = vec![0; previous.len()];
    let mut pools = Vec::new();
    for ((_, members), mut partitions) in by_subscribers {
        let mut pool = Pool { members, shares: vec![Vec::new(); members.len()], free: Vec::new() };
        // Shares shrink from the end, so this order takes from every topic alike.
        partitions.sort_unstable_by_key(|partition| (partition.index, partition.topic));
        for partition in partitions {
            match owners.get(&partition).and_then(|owner| members.binary_search(owner).ok()) {
                Some(at) => pool.give(at, partition, &mut loads),
                None => pool.free.push(partition),
            }
        }
        pools.push(pool);
    }
    pools.iter_mut().for_each(|pool| pool.place_free(&mut loads));
    for _ in 0..LEVELLING_PASSES {
        if pools.iter_mut().map(|pool| pool.level(&mut loads)).sum::<usize>() == 0 {
            break;
        }
    }
    for Pool { members, shares, .. } in pools {
        members.iter().zip(shares).for_each(|(&member, share)| targets[member].extend(share));
    }
}

/// Partitions that the same members may read.
struct Pool<'a> {
    members: &'a [usize],
    /// The partitions of each of `members`.
    shares: Vec<Vec<PartitionId>>,
    /// The partitions that no member has yet.
    free: Vec<PartitionId>,
}

impl Pool<'_> {
    fn give(&mut self, at: usize, partition: PartitionId, loads: &mut [usize]) {
        self.shares[at].push(partition);
        loads[self.members[at]] += 1;
    }

    /// Each member's load over all pools, with its position in this one.
    fn loads(&self, loads: &[usize]) -> impl Iterator<Item = (usize, usize)> {
        self.members.iter().map(|&member| loads[member]).zip(0..)
    }

    fn place_free(&mut self, loads: &mut [usize]) {
        let mut lightest: BinaryHeap<_> = self.loads(loads).map(Reverse).collect();
        // They are placed topic by topic, so that each topic is spread over the members.
        self.free.sort_unstable();
        for partition in std::mem::take(&mut self.free) {
            let Some(mut taker) = lightest.peek_mut() else { return };
            let Reverse((load, at)) = &mut *taker;
            self.give(*at, partition, loads);
            *load += 1;
        }
    }

    /// Moves partitions from the most loaded member to the least loaded, until the two differ by
    /// less than 2, and returns how many it moved. A member that has given is never light enough to
    /// take, nor the reverse, so neither heap needs the changes to the other.
    fn level(&mut self, loads: &mut [usize]) -> usize {
        let mut lightest: BinaryHeap<_> = self.loads(loads).map(Reverse).collect();
        let mut heaviest: BinaryHeap<_> = self.loads(loads).collect();
        let mut moved = 0;
        while let (Some(mut giver), Some(mut taker)) = (heaviest.peek_mut(), lightest.peek_mut()) {
            let (high, from) = *giver;
            let Reverse((low, to)) = *taker;
            if high < low + 2 {
                break;
            }
            let Some(partition) = self.shares[from].pop() else {
                PeekMut::pop(giver);
                continue;
            };
            loads[self.members[from]] -= 1;
            self.give(to, partition, loads);
            *giver = (high - 1, from);
            *taker = Reverse((low + 1, to));
            moved += 1;
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    type Targets = Vec<BTreeSet<PartitionId>>;

    fn topic(number: usize, partitions: usize, subscribers: Vec<usize>) -> SubscribedTopic {
        SubscribedTopic { id: Uuid([number as u8; 16]), partitions, subscribers }
    }

    fn read_by_all(sizes: &[usize], members: usize) -> Vec<SubscribedTopic> {
        (0..).zip(sizes).map(|(id, &size)| topic(id, size, (0..members).collect())).collect()
    }

    /// Assigns to `size` members, of which the first have the `old` targets.
    fn after(by: Assignor, topics: &[SubscribedTopic], mut old: Targets, size: usize) -> Targets {
        old.resize(size, BTreeSet::new());
        assign(by, topics, &old.iter().collect::<Vec<_>>())
    }

    fn topics(members: usize) -> impl Strategy<Value = Vec<SubscribedTopic>> {
        let subscribers = proptest::sample::subsequence(Vec::from_iter(0..members), 1..=members);
        proptest::collection::vec((1..30usize, subscribers), 0..6).prop_map(|topics| {
            (0..).zip(topics).map(|(id, (size, who))| topic(id, size, who)).collect()
        })
    }

    #[test]
    fn range_gives_a_member_the_same_run_of_each_topic() {
        let targets = after(Assignor::Range, &read_by_all(&[5, 5], 2), vec![], 2);
        let indexes =
            |member: usize| targets[member].iter().map(|one| one.index).collect::<Vec<_>>();
        assert_eq!((indexes(0), indexes(1)), (vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4]));
    }

    #[test]
    fn uniform_gives_a_newcomer_some_of_every_topic() {
        let alone = after(Assignor::Uniform, &read_by_all(&[4, 4], 1), vec![], 1);
        let targets = after(Assignor::Uniform, &read_by_all(&[4, 4], 2), alone, 2);
        assert_eq!(targets[1].iter().map(|one| one.topic.0[0]).collect::<Vec<_>>(), [0, 0, 1, 1]);
    }

    proptest! {
        #[test]
        fn every_partition_goes_to_one_subscriber(before in topics(6), now in topics(6)) {
            for assignor in [Assignor::Uniform, Assignor::Range] {
                let targets = after(assignor, &now, after(assignor, &before, vec![], 6), 6);
                let total: usize = now.iter().map(|topic| topic.partitions).sum();
                prop_assert_eq!(targets.iter().map(BTreeSet::len).sum::<usize>(), total);
                for topic in &now {
                    let has = |one| topic.subscribers.iter().any(|&at| targets[at].contains(&one));
                    prop_assert!(topic.partitions().all(has));
                }
            }
        }

        #[test]
        fn uniform_leaves_no_move_that_would_even_it_out(before in topics(6), now in topics(6)) {
            let previous = after(Assignor::Uniform, &before, vec![], 6);
            let targets = after(Assignor::Uniform, &now, previous, 6);
            for topic in &now {
                let least = topic.subscribers.iter().map(|&at| targets[at].len()).min().unwrap();
                for target in targets.iter().filter(|set| set.iter().any(|one| one.topic == topic.id)) {
                    prop_assert!(target.len() <= least + 1);
                }
            }
        }

        #[test]
        fn uniform_moves_only_what_a_join_or_a_leave_must(
            sizes in proptest::collection::vec(1..40usize, 1..5),
            members in 1..12usize,
        ) {
            let [few, more] = [members, members + 1].map(|count| read_by_all(&sizes, count));
            let first = after(Assignor::Uniform, &few, vec![], members);
            let joined = after(Assignor::Uniform, &more, first.clone(), members + 1);
            prop_assert!(first.iter().zip(&joined).all(|(had, has)| has.is_subset(had)));
            prop_assert_eq!(joined[members].len(), sizes.iter().sum::<usize>() / (members + 1));
            let left = after(Assignor::Uniform, &few, joined.clone(), members);
            prop_assert!(joined.iter().zip(&left).all(|(had, has)| had.is_subset(has)));
        }
    }
}
