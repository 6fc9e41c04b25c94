//! Partitions with many producers: how long those last, what they cost, and the limit on them.

use std::ops::Range;

use super::*;
use crate::base::{PartitionId, Uuid};
use crate::storage::layout::Run;
use crate::storage::{AppendOutcome, AppendRequest, ClientKey, PartitionSpec, StoreEnv};

const HOUR: Duration = Duration::from_secs(3600);
/// A checkpoint is taken within this time.
const CHECKPOINT: Duration = Duration::from_secs(11);

/// Sends one batch of each producer, in one request.
async fn send_to(
    node: &Node,
    client: ClientKey,
    id: PartitionId,
    ids: Range<i64>,
    sequence: i32,
) -> Vec<AppendOutcome> {
    let batch = dated(b"v", Timestamp::NONE);
    let batches = ids.map(|producer| (id, sequenced(batch.clone(), producer, sequence)));
    let (request, outcomes) = AppendRequest::new(batches.collect());
    node.store(id.index as usize).appender.append_for(client, request);
    outcomes.await.collect()
}

/// Sends them to partition 0, and gives their offsets.
pub async fn send(node: &Node, ids: Range<i64>, sequence: i32) -> Vec<i64> {
    let outcomes = send_to(node, ClientKey::default(), node.specs[0].id, ids, sequence).await;
    outcomes.into_iter().map(|outcome| outcome.unwrap().base_offset.0).collect()
}

fn pairs(node: &Node) -> u64 {
    node.envs[0].stats.producer_pairs.get()
}

async fn checkpoint_bytes(machine: &Machine) -> usize {
    let path = Run::last(&machine.volume).await.unwrap().checkpoint(0);
    machine.volume.read(&path).await.unwrap().len()
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_records_only_the_producer_that_has_changed_and_a_restart_knows_them_all() {
    const MANY: i64 = 12_000;
    let mut machine = Machine::with(&[]);
    machine.journal_bytes = 64 << 20;
    // As a million producers are to the default memory.
    machine.memory_bytes = (256 << 20) / 1_000_000 * MANY as usize;
    let run = machine.run(async |node| {
        send(node, 0..MANY, 0).await;
        let charged = node.envs[0].memory.state.used() as i64;
        assert!((MANY * 24..MANY * 40).contains(&charged), "{charged} bytes");
        sleep(3 * CHECKPOINT).await;
        let before = checkpoint_bytes(&machine).await;
        send(node, 77..78, 1).await;
        sleep(CHECKPOINT).await;
        let grown = checkpoint_bytes(&machine).await - before;
        assert!((1..600).contains(&grown), "{grown} bytes");
        node.partition(0).log().head.producers.clone()
    });
    let before = run.await;
    let run = machine.run(async |node| {
        assert_eq!(send(node, 0..MANY, 0).await, Vec::from_iter(0..MANY));
        assert_eq!(send(node, 77..78, 1).await, [MANY]);
        assert!(node.partition(0).log().head.producers == before);
        assert_eq!(pairs(node), MANY as u64);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_is_due_once_many_producers_have_changed_and_not_for_those_recovered() {
    let mut machine = Machine::with(&[]);
    machine.journal_bytes = 64 << 20;
    machine.memory_bytes = 2000 * (4 << 10);
    let changes_after = async |node: &Node, ids| {
        send(node, ids, 0).await;
        sleep(2 * SECOND).await;
        node.partition(0).log().head.producers.changes()
    };
    let run = machine.run(async |node| {
        assert_eq!(changes_after(node, 0..1900).await, 1900);
        assert_eq!(changes_after(node, 1900..2100).await, 0);
        assert_eq!(changes_after(node, 2100..2200).await, 100);
    });
    run.await;
    let run = machine.run(async |node| {
        assert_eq!(changes_after(node, 2200..2201).await, 1);
        assert_eq!(send(node, 0..2201, 0).await, Vec::from_iter(0..2201));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_fold_is_charged_for_its_copy_of_the_producers() {
    let machine = Machine::with(&[]);
    let run = machine.run(async |node| {
        let state = &node.envs[0].memory.state;
        let mut most = 0;
        let watch = async {
            loop {
                most = most.max(state.used());
                sleep(Duration::from_millis(1)).await;
            }
        };
        let write = async {
            send(node, 0..3000, 0).await;
            sleep(CHECKPOINT).await;
        };
        tokio::select! {
            biased;
            () = watch => {}
            () = write => {}
        }
        let producers = node.partition(0).log().head.producers.bytes();
        assert!(most > producers * 3 / 2 && state.used() <= producers, "{most} {producers}");
    });
    run.await;
}

/// The batches come faster than a checkpoint can take their producers in one step.
#[tokio::test(start_paused = true)]
async fn retries_are_known_after_a_power_cut_amid_checkpoints_rolls_and_folds() {
    const MANY: i64 = 2500;
    let machine = Machine::with(&[("segment.bytes", "400000")]);
    let mut rng = fastrand::Rng::with_seed(1);
    // Each round has one batch of each producer, in order.
    let offsets = |round| Vec::from_iter((i64::from(round) * MANY..).take(MANY as usize));
    let mut round = 0;
    for _ in 0..3 {
        let run = machine.run(async |node| {
            for earlier in (round - 2).max(0)..round {
                assert_eq!(send(node, 0..MANY, earlier).await, offsets(earlier));
            }
            for _ in 0..2 {
                assert_eq!(send(node, 0..MANY, round).await, offsets(round));
                round += 1;
            }
            let lifetime = Duration::from_micros(rng.u64(..20_000));
            let _ = timeout(lifetime, send(node, 0..MANY, round)).await;
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_lasts_as_long_as_its_setting_says_and_then_leaves_memory_and_disk() {
    let mut machine = Machine::with(&[]);
    machine.producer_expiry_ms = 1_000_000;
    let run = machine.run(async |node| {
        send(node, 0..500, 0).await;
        sleep(998 * SECOND).await;
        assert_eq!(send(node, 0..500, 0).await, Vec::from_iter(0..500));
        send(node, 9..10, 1).await;
        sleep(3 * SECOND).await;
        assert_eq!((pairs(node), node.envs[0].memory.state.used()), (1, 0));
        sleep(CHECKPOINT).await;
    });
    run.await;
    machine.producer_expiry_ms = HOUR.as_millis() as i64;
    let run = machine.run(async |node| {
        assert_eq!(pairs(node), 1);
        assert_eq!(send(node, 8..10, 1).await, [501, 500]);
    });
    run.await;
}

/// A machine with room for 1,600 pairs, which last for a minute.
fn with_little_room() -> Machine {
    Machine { memory_bytes: 1600 * 80, producer_expiry_ms: 60_000, ..Machine::with(&[]) }
}

fn client(host: u8, client_id: &str) -> ClientKey {
    ClientKey::new(None, [10, 0, 0, host].into(), client_id.as_bytes())
}

fn add_topic(node: &Node, number: u8) -> PartitionId {
    let id = PartitionId { topic: Uuid([100 + number; 16]), index: 0 };
    let topic_name = format!("other{number}").into();
    let status = Default::default();
    node.store(0).add(PartitionSpec { id, topic_name, status, ..node.specs[0].clone() });
    id
}

/// Sends the first batch of each producer, and counts those that the limit lets in.
async fn taken(node: &Node, client: ClientKey, id: PartitionId, ids: Range<i64>) -> usize {
    let outcomes = send_to(node, client, id, ids, 0).await;
    let is_refusal = |error| matches!(error, AppendError::TooManyProducers);
    assert!(outcomes.iter().cloned().filter_map(Result::err).all(is_refusal));
    outcomes.iter().flatten().count()
}

#[tokio::test(start_paused = true)]
async fn only_the_client_that_floods_a_topic_is_refused_and_its_producers_go_on() {
    let machine = with_little_room();
    let run = machine.run(async |node| {
        let flooded = node.specs[0].id;
        assert_eq!(taken(node, client(1, "producer-1"), flooded, 0..2000).await, 1400);
        assert_eq!(node.envs[0].stats.refused_producers.get(), 600);
        assert_eq!(send(node, 0..1, 0).await, [0]);
        assert_eq!(send(node, 0..1, 1).await, [1400]);

        let flooder = client(1, "producer-2001");
        assert_eq!(taken(node, flooder, flooded, 2000..2010).await, 0);
        assert_eq!(taken(node, client(2, "producer-1"), flooded, 3000..3010).await, 10);
        assert_eq!(taken(node, client(1, "billing"), flooded, 4000..4010).await, 10);
        // Elsewhere it gets only what every partition may have.
        let other = add_topic(node, 1);
        assert_eq!(taken(node, flooder, other, 0..100).await, 16);
        assert_eq!(taken(node, client(2, "producer-1"), other, 100..200).await, 100);

        sleep(61 * SECOND).await;
        assert_eq!(taken(node, flooder, flooded, 2000..2050).await, 50);
        sleep(121 * SECOND).await;
        assert_eq!(taken(node, flooder, flooded, 5000..7000).await, 1400);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_flood_cannot_take_the_rest_when_a_restart_has_forgotten_whose_it_is() {
    let machine = with_little_room();
    machine.run(async |node| send(node, 0..1400, 0).await).await;
    let run = machine.run(async |node| {
        let flooded = node.specs[0].id;
        assert_eq!(taken(node, client(1, "producer-1"), flooded, 7000..7200).await, 23);
        assert_eq!(taken(node, client(2, "producer-1"), flooded, 8000..8010).await, 10);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_flood_from_many_addresses_leaves_room_for_other_topics() {
    let machine = with_little_room();
    let run = machine.run(async |node| {
        for host in 0..250 {
            let first = i64::from(host) * 8;
            taken(node, client(host, "job"), node.specs[0].id, first..first + 8).await;
        }
        assert_eq!(pairs(node), 1550);
        // Each is flooded too, until only what every partition may have is left.
        for (number, expected) in (1..).zip([44, 16, 16]) {
            let id = add_topic(node, number);
            assert_eq!(taken(node, client(number, "other"), id, 0..200).await, expected);
        }
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_deleted_partitions_producers_go_on_in_its_namesake_until_they_expire() {
    let mut machine = Machine::with(&[]);
    machine.producer_expiry_ms = 60_000;
    let run = machine.run(async |node| {
        send(node, 0..1000, 0).await;
        node.remove(0).await;
        assert_eq!(pairs(node), 0);
        let StoreEnv { former_producers, memory, .. } = &node.envs[0];
        let continues = |id, base_sequence| {
            former_producers.continues("t-0", Producer { id, epoch: 0, base_sequence })
        };
        assert!((0..1000).all(|id| continues(id, 1) && !continues(id, 2)));
        assert!(memory.state.used() > 24_000);
        sleep(61 * SECOND).await;
        assert_eq!((continues(0, 1), memory.state.used()), (false, 0));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_checkpoint_brings_back_only_the_producers_of_the_logs_last_day() {
    const DAY_MS: i64 = 86_400_000;
    let machine = Machine::with(&[("retention.ms", "-1"), ("segment.bytes", "200")]);
    // A job loads records that are a year old. Its last producer's are older still.
    let batch_of = |id: i64| {
        let days = [0, 1, 5, 6, 0][id as usize];
        let time = Timestamp(SimulatedClock::START.0 - YEAR_MS + days * (DAY_MS - 600_000));
        sequenced(dated(b"v", time), id, 0)
    };
    let offset_of = async |node: &Node, id| node.append(0, batch_of(id)).await.unwrap().base_offset;
    let run = machine.run_and_stop(async |node| {
        for id in 0..5 {
            offset_of(node, id).await;
        }
    });
    run.await;
    machine.lose_checkpoint().await;
    machine.repair().await;
    let run = machine.run(async |node| {
        sleep(SECOND).await;
        assert_eq!(pairs(node), 3);
        for id in 2..5 {
            assert_eq!(offset_of(node, id).await, Offset(id));
        }
    });
    run.await;
}
