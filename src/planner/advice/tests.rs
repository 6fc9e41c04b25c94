use super::*;
use crate::base::Timestamp;

/// A group whose members and lag are spread evenly over 24 partitions.
fn observed(group: &str, members: usize, lag_bytes: u64, rate: Option<f64>) -> ObservedGroup<'_> {
    let capacity = rate.ok_or(UnmeasuredReason::NoBacklog).map(|bytes_per_second| Capacity {
        bytes_per_second,
        records_per_second: bytes_per_second / 500.0,
        cv: 0.06,
        windows: 14,
        measured_at: Timestamp(0),
    });
    let bytes = lag_bytes.div_ceil(24);
    let backlog = |index: i32| Backlog {
        owner: (index as u64).checked_rem(members as u64),
        records: bytes.div_ceil(500),
        bytes,
    };
    let backlogs = (0..24).map(|index| (index, backlog(index))).collect();
    ObservedGroup { group, backlogs, capacity, floor: None }
}

/// A topic of 24 partitions that takes 2 MB/s in 500-byte records.
fn orders(windows: u64, groups: Vec<ObservedGroup<'_>>) -> ObservedTopic<'_> {
    let bytes = windows * 120_000_000;
    let traffic = Traffic { windows, millis: windows * 60_000, bytes, ..Traffic::default() };
    let traffic = Traffic { records: bytes / 500, peak: 6_000_000, ..traffic };
    ObservedTopic { name: "orders", partitions: 24, traffic, present_inflows: Vec::new(), groups }
}

fn advise(topic: &ObservedTopic<'_>) -> TopicAdvice {
    topic.advise(&Assumptions::default())
}

#[test]
fn the_neediest_group_sets_the_count_and_its_basis() {
    let billing = || observed("billing", 12, 900_000_000, Some(250_000.0));
    let advice = advise(&orders(5, vec![observed("audit", 4, 0, None), billing()]));
    let summary = |advice: &TopicAdvice| {
        (advice.partitions, advice.set_by.clone().unwrap(), advice.basis.clone().unwrap())
    };
    assert_eq!(summary(&advice), (Some(100), "audit".into(), "default".into()));
    let [audit, behind] = &advice.groups[..] else { panic!("there are two groups") };
    let needs = |group: &GroupAdvice| {
        (group.partitions, group.catch_up, group.catch_up_seconds.map(f64::round))
    };
    assert_eq!(needs(audit), (Some(100), CatchUp::CaughtUp, Some(0.0)));
    assert_eq!(needs(behind), (Some(40), CatchUp::Expected, Some(900.0)));
    assert!(advice.warnings.is_empty());
    assert!(advice.growth.iter().map(|growth| growth.to).eq([100, 120]));

    let advice = advise(&orders(5, vec![billing()]));
    assert_eq!(summary(&advice), (Some(40), "billing".into(), "measured".into()));
}

#[test]
fn a_measured_groups_need_is_known_beside_a_larger_guess() {
    let groups = vec![observed("audit", 4, 0, None), observed("billing", 12, 0, Some(250_000.0))];
    let assumed = Assumptions::default();
    assert!(orders(5, groups).measured_needs(&assumed).eq([("billing", 40)]));
}

#[test]
fn catching_up_is_never_without_headway_and_unknown_without_a_capacity() {
    let groups = [("a", 6, Some(250_000.0)), ("b", 0, Some(1e9)), ("c", 9, None)];
    let groups = groups.map(|(group, members, rate)| observed(group, members, 500, rate)).into();
    let advice = advise(&orders(5, groups));
    let catch_ups = advice.groups.iter().map(|group| group.catch_up);
    assert!(catch_ups.eq([CatchUp::Never, CatchUp::Never, CatchUp::Unknown]));
}

#[test]
fn there_is_no_count_from_four_windows_and_a_hot_partition_is_named() {
    let young = advise(&orders(4, vec![observed("a", 1, 0, None)]));
    assert_eq!((young.partitions, young.groups[0].partitions), (None, None));
    assert!(young.warnings[0].contains("it has 4"));

    let mut hot = orders(5, Vec::new());
    hot.traffic.shares = [&[2.01 / 24.0][..], &[21.99 / 24.0 / 23.0; 23]].concat();
    assert!(advise(&hot).warnings[0].starts_with("partition 0 takes 2.1 times the mean"));
}

#[test]
fn a_rate_in_records_is_taken_at_the_topics_own_size() {
    let assumed = Assumptions { egress: Some(Flow::Records(20.into())), ..Assumptions::default() };
    assert_eq!(orders(5, Vec::new()).advise(&assumed).partitions, Some(1000));
}

/// A topic that takes 200 records a second on six partitions, of which one key brings 70% to
/// partition 3. Two members, which manage `rate` records a second, have three partitions each.
fn skewed(rate: f64) -> ObservedTopic<'static> {
    let mut billing = observed("billing", 0, 0, Some(rate * 500.0));
    let owned = |index: i32| Backlog { owner: Some(index as u64 / 3), ..Backlog::default() };
    billing.backlogs = (0..6).map(|index| (index, owned(index))).collect();
    billing.backlogs.insert(3, Backlog { owner: Some(1), records: 4000, bytes: 2_000_000 });
    let shares = vec![0.05, 0.05, 0.05, 0.75, 0.05, 0.05];
    let traffic = Traffic { windows: 5, millis: 300_000, shares, ..Traffic::default() };
    let traffic = Traffic { records: 60_000, bytes: 30_000_000, peak: 100_000, ..traffic };
    ObservedTopic { partitions: 6, traffic, ..orders(5, vec![billing]) }
}

#[test]
fn a_hot_key_that_outruns_a_member_is_named_and_no_more_partitions_are_advised() {
    let advice = advise(&skewed(124.0));
    let group = &advice.groups[0];
    assert_eq!((group.catch_up, group.slowest_partition), (CatchUp::Never, Some(3)));
    assert_eq!((advice.partitions, advice.limited_by.as_deref()), (Some(6), Some(HOT_KEY)));
    assert_eq!((advice.hot_partition, advice.growth.len(), advice.warnings.len()), (Some(3), 0, 2));
    let named = "billing will never catch up: a hot key brings 0.07 MB/s to partition 3";
    assert!(advice.warnings[1].starts_with(named), "{:?}", advice.warnings);
}

#[test]
fn a_hot_key_that_a_member_can_take_raises_the_count_to_make_room_for_it() {
    // The key needs 5 × 140 of a member's 800, and the other keys' 5 × 60 must fit in the rest.
    let advice = advise(&skewed(800.0));
    assert_eq!((advice.partitions, advice.limited_by.as_deref()), (Some(3), Some("consumer")));
    let seconds = advice.groups[0].catch_up_seconds.unwrap();
    assert!((seconds - 4000.0 / (800.0 - 170.0)).abs() < 1e-6, "{seconds}");
}

#[test]
fn a_hot_key_that_is_too_much_for_one_partitions_ingress_is_beyond_help_too() {
    let ingress = Some(Flow::Records(100.into()));
    let advice = skewed(5000.0).advise(&Assumptions { ingress, ..Assumptions::default() });
    assert_eq!((advice.partitions, advice.limited_by.as_deref()), (Some(6), Some(HOT_KEY)));
}

#[test]
fn a_key_that_has_only_just_turned_hot_decides_the_forecast() {
    let mut topic = skewed(124.0);
    topic.traffic.shares = vec![1.0 / 6.0; 6];
    assert_eq!(advise(&topic).groups[0].catch_up, CatchUp::Expected);
    topic.present_inflows = vec![0.0, 0.0, 0.0, 95_000.0, 0.0, 0.0];
    let advice = advise(&topic);
    assert_eq!(advice.groups[0].catch_up, CatchUp::Never);
    assert!(advice.warnings[0].contains("to partition 3"), "{:?}", advice.warnings);
}

#[test]
fn what_a_member_has_sustained_is_a_floor_under_any_assumption_but_not_under_a_measurement() {
    let count = |rate, egress: Option<u64>| {
        let seen_at = Timestamp(0);
        let floor = SustainedRate { bytes_per_second: 2e5, records_per_second: 400.0, seen_at };
        let egress = egress.map(|records| Flow::Records(records.into()));
        let assumed = Assumptions { egress, ..Assumptions::default() };
        let group = ObservedGroup { floor: Some(floor), ..observed("a", 1, 0, rate) };
        orders(5, vec![group]).advise(&assumed).partitions
    };
    assert_eq!(count(None, None), Some(50));
    assert_eq!(count(None, Some(20)), Some(50));
    assert_eq!(count(None, Some(2000)), Some(10));
    assert_eq!(count(Some(5e4), None), Some(200));
}
