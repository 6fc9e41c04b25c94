//! A job that makes up ids without end is refused, and other applications are not.

use std::time::Duration;

use super::rig::*;
use crate::kafka::protocol::ErrorCode;

const MEMORY: usize = 1 << 20;

/// A name of the job's family that shares little with the others, so that few fill the memory.
fn made_up(job: &str, number: usize) -> String {
    format!("{job}-{}", format!("{number:06}").repeat(40))
}

fn transactions() -> Rig<TransactionCoordinator> {
    let mut rig = Rig::new(&[]);
    rig.world.budget = 2 * MEMORY;
    rig
}

/// Creates ids until one is refused, and returns the share of the memory that is then in use.
fn fill(rig: &mut Rig<TransactionCoordinator>, mut name: impl FnMut(usize) -> String) -> f64 {
    let refusal = (0..).find_map(|number| rig.init(&name(number), None).err());
    assert_eq!(refusal, Some(ErrorCode::POLICY_VIOLATION));
    rig.coordinator.usage().bytes as f64 / MEMORY as f64
}

#[test]
fn a_runaway_job_leaves_room_for_others_of_the_same_user_and_host_even_after_a_restart() {
    let mut rig = transactions();
    assert!((0.87..0.88).contains(&fill(&mut rig, |number| made_up("runaway", number))));
    assert!((0..500).all(|number| rig.init(&format!("billing-{number}"), None).is_ok()));
    assert!(rig.init(&made_up("runaway", 0), None).is_ok(), "its own ids still work");

    rig.restart();
    assert!(fill(&mut rig, |number| made_up("runaway", 10_000 + number)) < 0.91);
    assert!((500..1000).all(|number| rig.init(&format!("billing-{number}"), None).is_ok()));

    rig.pass(Duration::from_secs(8 * 24 * 3600));
    assert!(rig.init(&made_up("runaway", 20_000), None).is_ok(), "its old ids have expired");
}

#[test]
fn another_client_may_use_names_like_those_of_a_runaway_job() {
    let mut rig = transactions();
    fill(&mut rig, |number| made_up("job", number));
    rig.world.client = Claimant::new("another host");
    assert!(rig.init("job-1", None).is_ok());
}

#[test]
fn a_client_whose_names_are_random_letters_leaves_room_for_other_clients() {
    let mut rig = transactions();
    let mut rng = fastrand::Rng::with_seed(1);
    let used = fill(&mut rig, |_| (0..240).map(|_| rng.lowercase()).collect());
    assert!((0.96..0.975).contains(&used), "{used}");
    rig.world.client = Claimant::new("another host");
    assert!((0..200).all(|number| rig.init(&format!("billing-{number}"), None).is_ok()));
}

#[test]
fn a_job_that_makes_up_groups_leaves_room_for_other_groups() {
    let mut rig = GroupRig::new(&[]).with_topic("t", 500);
    rig.world.budget = 2 * MEMORY;
    let refusal = (0..).map(|number| rig.commit(commit_of(&made_up("runaway", number), "t", 0, 1)));
    assert_eq!(
        { refusal }.find(|error| error.is_error()),
        Some(ErrorCode::INVALID_COMMIT_OFFSET_SIZE)
    );
    let refused = rig.heartbeat(join_heartbeat("runaway-1", "m", &["t"]));
    assert_eq!(refused.error, ErrorCode::GROUP_MAX_SIZE_REACHED);

    assert_eq!(rig.commit(commit_of(&made_up("runaway", 0), "t", 0, 2)), ErrorCode::NONE);
    assert!((0..500).all(|index| !rig.commit(commit_of("billing", "t", index, 1)).is_error()));
    let joined = rig.heartbeat(join_heartbeat("audit", "m", &["t"]));
    assert_eq!(joined.assignment.unwrap().topics[0].partitions.len(), 500);
}

#[test]
fn ids_that_pack_well_cannot_make_a_listing_without_bound() {
    let mut rig = transactions();
    let stem = "x".repeat(30_000);
    fill(&mut rig, |number| format!("{stem}-{number}"));
    assert!(rig.coordinator.usage().count * stem.len() < MEMORY);
}
