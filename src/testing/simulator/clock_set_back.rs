//! What the coordinators write after the wall clock has been set back. If the broker crashed before
//! that was stored, and the clock were then corrected, anything dated by it would expire early.

use super::{Machine, requests};
use crate::base::Offset;
use crate::base::clock::{SimulatedClock, in_simulated_time};
use crate::catalog::TRANSACTIONS_TOPIC;
use crate::kafka::format::batch;
use crate::kafka::protocol::messages::*;

#[test]
fn markers_and_coordinators_batches_are_not_dated_by_a_set_back_that_is_not_stored() {
    in_simulated_time(0, async {
        let machine = Machine::new(0, &[("transaction.state.log.num.partitions", "1")]);
        machine.until_killed(check_dates(&machine)).await;
    });
}

async fn check_dates(machine: &Machine) {
    let node = machine.boot(2).await.unwrap();
    node.call(&requests::create_topic("t", 1, &[])).await;
    node.call(&requests::find_coordinator(TRANSACTION, "x")).await;
    machine.clock.jump(-3_600_000);

    let InitProducerIdResponse { producer_id, .. } =
        node.call(&requests::init_producer_id("x", 10_000)).await;
    let topics = vec![TopicPartitions { name: "t".into(), partitions: vec![0] }];
    let add = AddPartitionsToTxnRequest { producer_id, topics, ..Default::default() };
    node.call(&AddPartitionsToTxnRequest { transactional_id: "x".into(), ..add }).await;
    let abort = EndTxnRequest { producer_id, ..Default::default() };
    node.call(&EndTxnRequest { transactional_id: "x".into(), ..abort }).await;

    for name in ["t", TRANSACTIONS_TOPIC] {
        let fetch = requests::fetch(node.catalog().topic(name).unwrap().id, 0, Offset(0), 9999);
        let bytes = node.call(&fetch).await.topics[0].partitions[0].records.0.concat();
        let oldest = batch::split(&bytes).map(|(header, _)| header.max_timestamp).min();
        assert!(oldest >= Some(SimulatedClock::START), "{name} has a batch dated {oldest:?}");
    }
}
