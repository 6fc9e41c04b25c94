//! What survives a stop or a kill.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::records::Compression;

use crate::client::*;
use crate::daemon::{Home, eventually};

const PARTITIONS: i32 = 4;
const IN_FLIGHT: i32 = 5;

fn value(sequence: i32) -> Bytes {
    let repeats = if sequence % 50 == 49 { 40_000 } else { sequence as usize % 300 };
    sequence.to_be_bytes().repeat(repeats + 1).into()
}

/// Sends from the first unacknowledged batch on, until the connection fails.
fn produce_until_killed(
    mut client: Client,
    id: i64,
    acknowledged: &AtomicI32,
) -> std::io::Result<()> {
    for next in acknowledged.load(SeqCst).. {
        let batch = batch(&[&value(next)], Some((id, next)), Compression::None);
        client.try_send(
            &produce_request("t", (0..PARTITIONS).map(|index| (index, batch.clone()))),
            PRODUCE,
        )?;
        if next + 1 - acknowledged.load(SeqCst) == IN_FLIGHT {
            let response = client.try_receive::<ProduceRequest>(PRODUCE)?;
            let expected = (0, acknowledged.fetch_add(1, SeqCst).into());
            for answer in &response.responses[0].partition_responses {
                assert_eq!((answer.error_code, answer.base_offset), expected);
            }
        }
    }
    Ok(())
}

#[test]
fn f01_f25_kills_under_any_shard_count_lose_repeat_and_reorder_nothing() {
    let home = Home::new();
    let daemon = home.start(&[]);
    daemon.client().create("t", PARTITIONS, &[("segment.bytes", "300000")]);
    let id = daemon.client().new_producer_id();
    let acknowledged = AtomicI32::new(0);
    drop(daemon);
    for (shards, backend) in
        ["1", "3", "2", "4"].into_iter().zip(["auto", "blocking"].iter().cycle()).cycle().take(8)
    {
        let backend = format!("sapwood.io.backend={backend}");
        let journal = "sapwood.journal.bytes=1048576";
        let daemon = home.start(&["--shards", shards, "--set", &backend, "--set", journal]);
        let client = daemon.client();
        let goal = acknowledged.load(SeqCst) + 70;
        std::thread::scope(|threads| {
            let producer = threads.spawn(|| produce_until_killed(client, id, &acknowledged));
            eventually("it is under way", || {
                acknowledged.load(SeqCst) > goal || producer.is_finished()
            });
            drop(daemon);
        });
        assert!(acknowledged.load(SeqCst) > goal);
    }
    let daemon = home.start(&[]);
    for partition in 0..PARTITIONS {
        let found = daemon.client().read_all("t", partition);
        assert!(found.len() >= acknowledged.load(SeqCst) as usize);
        assert!((0..).zip(found).all(|(sequence, found)| found == value(sequence)));
    }
}

#[test]
fn sigterm_answers_a_waiting_consumer_and_trims_the_segment() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    client.produce("t", 0, plain_batch(b"x")).unwrap();
    client
        .send(&fetch_request("t", &[(0, 1)]).with_min_bytes(1000).with_max_wait_ms(600_000), FETCH);
    client.send(&produce_request("t", [(0, plain_batch(b"y"))]), PRODUCE);
    eventually("both are read", || daemon.client().read_all("t", 0).len() == 2);
    daemon.stop();
    client.receive::<FetchRequest>(FETCH);
    assert_eq!(
        client.receive::<ProduceRequest>(PRODUCE).responses[0].partition_responses[0].base_offset,
        1
    );
    let log = std::fs::read(home.path("data/t-0/00000000000000000000.log")).unwrap();
    assert_eq!(log.len(), 2 * plain_batch(b"x").len());
}

#[test]
fn identities_and_settings_survive_a_kill_and_producer_ids_are_never_reused() {
    let home = Home::new();
    let describe = |client: &mut Client| {
        let mut response = client.call(&MetadataRequest::default().with_topics(None), 12);
        // Each start begins a new leader epoch, so that is left out of the comparison.
        let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.for_each(|partition| partition.leader_epoch = 0);
        (response.cluster_id, response.controller_id, response.topics)
    };
    let daemon = home.start(&["--set", "node.id=7"]);
    let mut client = daemon.client();
    client.create("t", 2, &[("max.message.bytes", "100")]);
    let before = describe(&mut client);
    let first_id = client.new_producer_id();
    drop(daemon);

    let daemon = home.start(&[]);
    let mut client = daemon.client();
    assert_eq!((describe(&mut client), before.1.0), (before.clone(), 7));
    assert_eq!(client.produce("t", 1, plain_batch(&[0; 100])), Err(10));
    assert!(client.new_producer_id() > first_id);
}
