//! Who is to read what. Members are known by their places in a list.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use rustc_hash::FxHashMap;

use super::Partition;
use crate::base::Uuid;
use crate::base::config::Assignor;

/// One is enough when all members read the same topics.
const LEVELLING_PASSES: usize = 16;

#[derive(Debug)]
pub struct Demand {
    pub topic: Uuid,
    pub partitions: usize,
    /// Sorted, and never empty.
    pub subscribers: Vec<usize>,
}

impl Demand {
    fn partitions(&self) -> impl Iterator<Item = Partition> + use<> {
        let topic = self.topic;
        (0..).take(self.partitions).map(move |index| (topic, index))
    }
}

pub fn assign(
    assignor: Assignor,
    demands: &[Demand],
    previous: &[&BTreeSet<Partition>],
) -> Vec<BTreeSet<Partition>> {
    let mut targets = vec![BTreeSet::new(); previous.len()];
    match assignor {
        Assignor::Range => demands.iter().for_each(|demand| range(demand, &mut targets)),
        Assignor::Uniform => uniform(demands, previous, &mut targets),
    }
    targets
}

/// Topics of one size are cut alike, so a member gets the same keys of each.
fn range(demand: &Demand, targets: &mut [BTreeSet<Partition>]) {
    let (count, mut partitions) = (demand.subscribers.len(), demand.partitions());
    for (at, &member) in demand.subscribers.iter().enumerate() {
        let share = demand.partitions / count + usize::from(at < demand.partitions % count);
        targets[member].extend(partitions.by_ref().take(share));
    }
}

/// Evens out the members' loads, moving as few partitions as it can.
fn uniform(
    demands: &[Demand],
    previous: &[&BTreeSet<Partition>],
    targets: &mut [BTreeSet<Partition>],
) {
    let owners = previous.iter().enumerate();
    let owners: FxHashMap<_, _> =
        owners.flat_map(|(member, had)| had.iter().map(move |&it| (it, member))).collect();
    // Those with the fewest takers are placed first.
    let mut by_subscribers = BTreeMap::<_, Vec<Partition>>::new();
    for demand in demands {
        let key = (demand.subscribers.len(), &demand.subscribers[..]);
        by_subscribers.entry(key).or_default().extend(demand.partitions());
    }

    let mut loads = vec![0; previous.len()];
    let mut pools = Vec::new();
    for ((_, members), mut partitions) in by_subscribers {
        let mut pool = Pool { members, shares: vec![Vec::new(); members.len()], free: Vec::new() };
        // Shares shrink from the end, so this order takes from every topic alike.
        partitions.sort_unstable_by_key(|&(topic, index)| (index, topic));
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
    shares: Vec<Vec<Partition>>,
    free: Vec<Partition>,
}

impl Pool<'_> {
    fn give(&mut self, at: usize, partition: Partition, loads: &mut [usize]) {
        self.shares[at].push(partition);
        loads[self.members[at]] += 1;
    }

    fn loads(&self, loads: &[usize]) -> impl Iterator<Item = (usize, usize)> {
        self.members.iter().map(|&member| loads[member]).zip(0..)
    }

    fn place_free(&mut self, loads: &mut [usize]) {
        let mut lightest: BinaryHeap<_> = self.loads(loads).map(Reverse).collect();
        // Topic by topic, so that each is spread over the members.
        self.free.sort_unstable();
        for partition in std::mem::take(&mut self.free) {
            let Some(mut taker) = lightest.peek_mut() else { return };
            let Reverse((load, at)) = &mut *taker;
            self.give(*at, partition, loads);
            *load += 1;
        }
    }

    /// Tells how many it moved. No giver is ever worth giving to, so neither heap goes stale where
    /// it matters.
    fn level(&mut self, loads: &mut [usize]) -> usize {
        let mut lightest: BinaryHeap<_> = self.loads(loads).map(Reverse).collect();
        let mut heaviest: BinaryHeap<_> = self.loads(loads).collect();
        let mut moved = 0;
        while let (Some(mut giver), Some(mut taker)) = (heaviest.peek_mut(), lightest.peek_mut()) {
            let ((high, from), Reverse((low, to))) = (*giver, *taker);
            if high < low + 2 {
                break;
            }
            let Some(partition) = self.shares[from].pop() else {
                PeekMut::pop(giver);
                continue;
            };
            loads[self.members[from]] -= 1;
            self.give(to, partition, loads);
            (*giver, *taker) = ((high - 1, from), Reverse((low + 1, to)));
            moved += 1;
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    type Targets = Vec<BTreeSet<Partition>>;

    fn demand(topic: usize, partitions: usize, subscribers: Vec<usize>) -> Demand {
        Demand { topic: Uuid([topic as u8; 16]), partitions, subscribers }
    }

    fn read_by_all(sizes: &[usize], members: usize) -> Vec<Demand> {
        (0..).zip(sizes).map(|(topic, &size)| demand(topic, size, (0..members).collect())).collect()
    }

    fn after(
        assignor: Assignor,
        demands: &[Demand],
        mut previous: Targets,
        size: usize,
    ) -> Targets {
        previous.resize(size, BTreeSet::new());
        assign(assignor, demands, &previous.iter().collect::<Vec<_>>())
    }

    fn demands(members: usize) -> impl Strategy<Value = Vec<Demand>> {
        let subscribers = proptest::sample::subsequence(Vec::from_iter(0..members), 1..=members);
        proptest::collection::vec((1..30usize, subscribers), 0..6).prop_map(|topics| {
            (0..).zip(topics).map(|(topic, (size, who))| demand(topic, size, who)).collect()
        })
    }

    #[test]
    fn range_gives_a_member_the_same_run_of_each_topic() {
        let targets = after(Assignor::Range, &read_by_all(&[5, 5], 2), vec![], 2);
        let indexes = |member: usize| targets[member].iter().map(|it| it.1).collect::<Vec<_>>();
        assert_eq!((indexes(0), indexes(1)), (vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4]));
    }

    #[test]
    fn uniform_gives_a_newcomer_some_of_every_topic() {
        let alone = after(Assignor::Uniform, &read_by_all(&[4, 4], 1), vec![], 1);
        let targets = after(Assignor::Uniform, &read_by_all(&[4, 4], 2), alone, 2);
        assert_eq!(targets[1].iter().map(|it| it.0.0[0]).collect::<Vec<_>>(), [0, 0, 1, 1]);
    }

    proptest! {
        #[test]
        fn every_partition_goes_to_one_subscriber(before in demands(6), now in demands(6)) {
            for assignor in [Assignor::Uniform, Assignor::Range] {
                let targets = after(assignor, &now, after(assignor, &before, vec![], 6), 6);
                let total: usize = now.iter().map(|it| it.partitions).sum();
                prop_assert_eq!(targets.iter().map(BTreeSet::len).sum::<usize>(), total);
                for demand in &now {
                    let has = |it| demand.subscribers.iter().any(|&at| targets[at].contains(&it));
                    prop_assert!(demand.partitions().all(has));
                }
            }
        }

        #[test]
        fn uniform_leaves_no_move_that_would_even_it_out(before in demands(6), now in demands(6)) {
            let previous = after(Assignor::Uniform, &before, vec![], 6);
            let targets = after(Assignor::Uniform, &now, previous, 6);
            for demand in &now {
                let least = demand.subscribers.iter().map(|&at| targets[at].len()).min().unwrap();
                for target in targets.iter().filter(|it| it.iter().any(|it| it.0 == demand.topic)) {
                    prop_assert!(target.len() <= least + 1);
                }
            }
        }

        #[test]
        fn uniform_moves_only_what_a_join_or_a_leave_must(
            sizes in proptest::collection::vec(1..40usize, 1..5),
            members in 1..12usize,
        ) {
            let [few, more] = [members, members + 1].map(|it| read_by_all(&sizes, it));
            let first = after(Assignor::Uniform, &few, vec![], members);
            let joined = after(Assignor::Uniform, &more, first.clone(), members + 1);
            prop_assert!(first.iter().zip(&joined).all(|(had, has)| has.is_subset(had)));
            prop_assert_eq!(joined[members].len(), sizes.iter().sum::<usize>() / (members + 1));
            let left = after(Assignor::Uniform, &few, joined.clone(), members);
            prop_assert!(joined.iter().zip(&left).all(|(had, has)| had.is_subset(has)));
        }
    }
}
