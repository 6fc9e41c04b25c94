//! Each case is a situation, and the answer that an operator should get. Times are in seconds.

use std::collections::BTreeSet;
use std::time::Duration;

use super::finding::Reason::{self, *};
use super::*;

/// A case's name, what it changes in [`healthy`], and the findings that it expects.
type Case = (&'static str, fn(&mut Facts), &'static [(Reason, &'static str, &'static [i32])]);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Members `a` and `b` each read two of four equally busy partitions. They commit every 5 s, and
/// last did so 3 s ago, up to the end.
fn healthy() -> Facts {
    let consumer = |id: &str| Consumer {
        id: id.into(),
        reads_committed: Some(false),
        moved: seconds(3),
        ..Consumer::default()
    };
    let partition = |index| {
        let owner = Owner::Consumer(index as usize / 2);
        PartitionFacts { index, owner, has_lost: false, backlog: None }
    };
    let mut facts = Facts {
        threshold: DEFAULT_THRESHOLD,
        commit_interval: Some(seconds(5)),
        consumers: vec![consumer("a"), consumer("b")],
        awaited: None,
        partitions: (0..4).map(partition).collect(),
        traffic: Default::default(),
    };
    takes(&mut facts, &[100; 4]);
    (0..4).for_each(|index| _ = waits(&mut facts, index, [3, 3, 3]));
    facts
}

/// Sets each partition's traffic.
fn takes(facts: &mut Facts, records: &[u32]) {
    facts.traffic = Traffic::from_iter(records.iter().copied().map(f64::from)).into();
}

/// Sets the ages of a partition's oldest record, of its last commit, and of its last move.
fn waits(facts: &mut Facts, index: usize, ages: [u64; 3]) -> &mut Backlog {
    let [appended, committed, moved] = ages.map(seconds);
    let progress = Some(Progress { committed, moved });
    let backlog = Backlog { appended, readable: appended, progress, transaction: None };
    facts.partitions[index].backlog.insert(backlog)
}

fn trails(facts: &mut Facts, index: usize) {
    waits(facts, index, [60, 3, 3]);
}

/// Member `a` has committed nothing for so long.
fn is_silent(facts: &mut Facts, time: u64) {
    (0..2).for_each(|index| _ = waits(facts, index, [time; 3]));
    facts.consumers[0].moved = seconds(time);
}

/// Partition 0 stands at a transaction that has been open for so long.
fn is_held(facts: &mut Facts, time: u64, reads_committed: Option<bool>) {
    let transaction = BlockingTransaction { name: "tx".into(), opened: seconds(time) };
    waits(facts, 0, [time; 3]).transaction = Some(transaction);
    facts.consumers[0].reads_committed = reads_committed;
}

fn is_throttled(facts: &mut Facts, share: f64, delivered: u64) {
    let unprocessed = Some(Unprocessed { delivered: seconds(delivered), committed: seconds(3) });
    facts.consumers[0].throttling =
        Throttling::Quota { entity: "user=u".into(), share, unprocessed };
}

/// Partition 0 is a minute behind, and has been with `owner` for so long.
fn changed_hands(facts: &mut Facts, owner: Owner, time: u64) {
    waits(facts, 0, [60, time + 1, time + 1]).readable = seconds(time);
    facts.partitions[0].owner = owner;
}

fn check(cases: &[Case], previous: &[(Reason, &str)]) {
    let finding = |&(reason, subject): &(Reason, &str)| Finding {
        reason,
        subject: subject.into(),
        client_id: String::new(),
        partitions: vec![0],
    };
    let previous = Vec::from_iter(previous.iter().map(finding));
    for (name, change, expected) in cases {
        let mut facts = healthy();
        change(&mut facts);
        let findings = judge(&facts, &previous);
        let found = findings.iter().map(|one| (one.reason, &*one.subject, &one.partitions[..]));
        assert_eq!(Vec::from_iter(found), *expected, "{name}");
        assert_eq!(judge(&facts, &findings), findings, "{name}, when judged again");
    }
}

#[test]
#[rustfmt::skip]
fn a_group_that_keeps_up_has_no_cause() {
    check(&[
        ("a few seconds of lag", |_| (), &[]),
        ("no member, and nothing to read", |it| { it.partitions[0].owner = Owner::Nobody; it.partitions[0].backlog = None }, &[]),
        ("a commit each minute", |it| { it.commit_interval = Some(seconds(60)); is_silent(it, 65) }, &[]),
        ("batches that take a minute", |it| { it.commit_interval = Some(seconds(60)); waits(it, 0, [115, 55, 55]); }, &[]),
        ("a first commit that is a minute away", |it| { it.commit_interval = None; is_silent(it, 62) }, &[]),
        ("a first record after a quiet day", |it| _ = waits(it, 0, [4, 86_400, 86_400]), &[]),
        ("a hot partition", |it| takes(it, &[5000, 100, 100, 100]), &[]),
        ("a quota", |it| is_throttled(it, 0.9, 0), &[]),
        ("a short transaction", |it| is_held(it, 8, Some(true)), &[]),
        ("read_uncommitted, between two commits", |it| is_held(it, 14, Some(false)), &[]),
        ("either isolation, between two commits", |it| is_held(it, 14, None), &[]),
        ("a long transaction that has just ended", |it| waits(it, 0, [600; 3]).readable = seconds(4), &[]),
        ("a new member with an old backlog", |it| changed_hands(it, Owner::Consumer(1), 12), &[]),
        ("assign(), on a connection that is not known", |it| it.partitions[0].owner = Owner::Unseen(0), &[]),
        ("a short rebalance", |it| { it.awaited = Some((0, seconds(4))); it.partitions[2].owner = Owner::Undecided }, &[]),
    ], &[]);
}

#[test]
#[rustfmt::skip]
fn each_cause_names_what_is_at_fault() {
    check(&[
        ("a slow member", |it| { trails(it, 2); trails(it, 3) }, &[(Slow, "b", &[2, 3])]),
        ("two slow members", |it| { trails(it, 0); trails(it, 3) }, &[(Slow, "a", &[0]), (Slow, "b", &[3])]),
        ("a stuck member", |it| is_silent(it, 21), &[(Stuck, "a", &[0, 1])]),
        ("one that has stopped fetching before its first commit", |it| { it.commit_interval = None; it.consumers[0].has_stopped_fetching = true; is_silent(it, 11) }, &[(Stuck, "a", &[0, 1])]),
        ("a paused partition", |it| _ = waits(it, 0, [60, 3, 60]), &[(Paused, "a", &[0])]),
        ("one that waits its turn", |it| { waits(it, 0, [60; 3]); trails(it, 1) }, &[(Slow, "a", &[0, 1])]),
        ("a rebalance that waits for a member", |it| { it.awaited = Some((1, seconds(30))); waits(it, 0, [30; 3]).readable = seconds(0) }, &[(DelaysRebalance, "b", &[0])]),
        ("no member", |it| it.partitions[1].owner = Owner::Nobody, &[(NoMember, "", &[1])]),
        ("assign(), long ago", |it| { it.partitions[0].owner = Owner::Unseen(0); waits(it, 0, [60; 3]); }, &[(NoMember, "", &[0])]),
        ("a hot partition", |it| { takes(it, &[100, 900, 100, 100]); trails(it, 1) }, &[(HotPartition, "1", &[1])]),
        ("its member's other partitions", |it| { takes(it, &[100, 900, 100, 100]); trails(it, 0); trails(it, 1) }, &[(HotPartition, "1", &[0, 1])]),
        ("those, before the hot one is late", |it| { takes(it, &[100, 900, 100, 100]); trails(it, 0); waits(it, 1, [12, 3, 3]); }, &[(HotPartition, "1", &[0])]),
        ("those, while the hot one waits its turn", |it| { takes(it, &[100, 900, 100, 100]); trails(it, 0); waits(it, 1, [60, 3, 25]); }, &[(HotPartition, "1", &[0, 1])]),
        ("two hot partitions", |it| { takes(it, &[900, 9, 800, 9]); trails(it, 0); trails(it, 2) }, &[(HotPartition, "0", &[0]), (HotPartition, "2", &[2])]),
        ("a hot partition beside a slow member", |it| { takes(it, &[100, 900, 100, 100]); trails(it, 1); trails(it, 2) }, &[(HotPartition, "1", &[1]), (Slow, "b", &[2])]),
        ("a quota", |it| { is_throttled(it, 0.9, 4); trails(it, 0) }, &[(Quota, "user=u", &[0])]),
        ("an open transaction", |it| is_held(it, 11, Some(true)), &[(OpenTransaction, "tx", &[0])]),
        ("a loss, with its own cause", |it| { it.partitions[0].has_lost = true; it.partitions[0].owner = Owner::Nobody }, &[(RecordsLost, "", &[0]), (NoMember, "", &[0])]),
    ], &[]);
}

#[test]
#[rustfmt::skip]
fn what_is_merely_present_is_not_blamed() {
    check(&[
        ("a transaction, if the member reads uncommitted records", |it| { is_held(it, 60, Some(false)); it.consumers[0].moved = seconds(60) }, &[(Stuck, "a", &[0])]),
        ("a transaction, if there is no member", |it| { is_held(it, 60, Some(true)); it.partitions[0].owner = Owner::Nobody }, &[(NoMember, "", &[0])]),
        ("a quota that rarely bites", |it| { is_throttled(it, 0.2, 4); trails(it, 0) }, &[(Slow, "a", &[0])]),
        ("a quota, if the member sits on what it has fetched", |it| { is_throttled(it, 0.9, 30); trails(it, 0) }, &[(Slow, "a", &[0])]),
        ("another member's quota", |it| { is_throttled(it, 0.9, 4); trails(it, 2) }, &[(Slow, "b", &[2])]),
        ("a hot partition, if its member is stuck", |it| { takes(it, &[900, 100, 100, 100]); is_silent(it, 60) }, &[(Stuck, "a", &[0, 1])]),
        ("a hot partition, if a quota holds it back", |it| { takes(it, &[900, 100, 100, 100]); is_throttled(it, 0.9, 4); trails(it, 0) }, &[(Quota, "user=u", &[0])]),
        ("a hot partition, if another member copes with as much", |it| { takes(it, &[900, 0, 850, 0]); trails(it, 0) }, &[(Slow, "a", &[0])]),
        ("a hot partition that is paused", |it| { takes(it, &[900, 100, 100, 100]); waits(it, 0, [60, 3, 60]); }, &[(Paused, "a", &[0])]),
        ("a hot partition that is a small part of its member's work", |it| { takes(it, &[350, 200, 200, 100, 0, 0, 0]); (0..4).for_each(|index| { it.partitions[index].owner = Owner::Consumer(0); trails(it, index) }) }, &[(Slow, "a", &[0, 1, 2, 3])]),
        ("a topic's only partition", |it| { it.partitions.truncate(1); takes(it, &[100]); trails(it, 0) }, &[(Slow, "a", &[0])]),
    ], &[]);
}

#[test]
#[rustfmt::skip]
fn what_cannot_be_known_is_not_claimed() {
    check(&[
        ("a quota that may apply", |it| { it.consumers[0].throttling = Throttling::Unknown; trails(it, 0) }, &[(SlowOrThrottled, "a", &[0])]),
        ("no commit seen", |it| waits(it, 0, [60; 3]).progress = None, &[(NoCommitSeen, "a", &[0])]),
        ("a rebalance", |it| { trails(it, 0); it.partitions[0].owner = Owner::Undecided }, &[(Rebalancing, "", &[0])]),
    ], &[]);
    assert_eq!([SlowOrThrottled, NoCommitSeen, Rebalancing].map(Reason::cause), [None; 3]);
}

#[test]
#[rustfmt::skip]
fn a_cause_holds_steady_and_then_ends() {
    check(&[
        ("just under the limit", |it| _ = waits(it, 0, [15, 3, 3]), &[(Slow, "a", &[0])]),
        ("caught up", |_| (), &[]),
        ("in a rebalance", |it| changed_hands(it, Owner::Undecided, 0), &[(Slow, "a", &[0])]),
        ("while its only member rejoins", |it| changed_hands(it, Owner::Nobody, 4), &[(Slow, "a", &[0])]),
        ("when that member has gone for good", |it| changed_hands(it, Owner::Nobody, 11), &[(NoMember, "", &[0])]),
        ("until the new owner has shown its pace", |it| changed_hands(it, Owner::Consumer(1), 12), &[(Slow, "a", &[0])]),
        ("when the new owner is slow too", |it| { trails(it, 0); it.partitions[0].owner = Owner::Consumer(1) }, &[(Slow, "b", &[0])]),
    ], &[(Slow, "a")]);
    check(&[
        ("the others rebalance", |it| changed_hands(it, Owner::Undecided, 0), &[(NoMember, "", &[0])]),
        ("a member has joined", |it| changed_hands(it, Owner::Consumer(0), 1), &[]),
    ], &[(NoMember, "")]);
    check(&[("the rebalance is over", |it| changed_hands(it, Owner::Consumer(0), 1), &[])], &[(Rebalancing, "")]);
    check(&[("it has ended", |it| waits(it, 0, [600; 3]).readable = seconds(1), &[])], &[(OpenTransaction, "tx")]);
    check(&[("a lull", |it| { is_throttled(it, 0.3, 4); trails(it, 0) }, &[(Quota, "user=u", &[0])])], &[(Quota, "user=u")]);
    check(&[("a little cooler", |it| { takes(it, &[250, 100, 100, 100]); trails(it, 0) }, &[(HotPartition, "0", &[0])])], &[(HotPartition, "0")]);
    check(&[
        ("the gap is skipped", |it| trails(it, 0), &[(RecordsLost, "", &[0]), (Slow, "a", &[0])]),
        ("caught up after a loss", |_| (), &[]),
    ], &[(RecordsLost, ""), (Slow, "a")]);
}

#[test]
fn the_groups_of_a_topic_have_few_windows_of_traffic_among_them() {
    let window = |age| Traffic::window(seconds(age), DEFAULT_THRESHOLD);
    let ages = (0..86_400).step_by(7);
    assert!(ages.clone().all(|age| window(age) > seconds(2 * age)));
    assert!(BTreeSet::from_iter(ages.map(window)).len() < 20);
}
