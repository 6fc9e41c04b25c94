//! The sequence at which a producer that a partition does not know may start.

use rustix::io::Errno;

use super::*;
use crate::storage::ProducerError;

fn five_records(node: &Node, epoch: i16, base_sequence: i32) -> Batch {
    keyed("a b c d e", node.now(), Codec::None, Producer { id: 7, epoch, base_sequence })
}

async fn send(node: &Node, epoch: i16, base_sequence: i32) -> Result<i64, AppendError> {
    let appended = node.append(0, five_records(node, epoch, base_sequence)).await?;
    Ok(appended.base_offset.0)
}

async fn assert_waits_for_0(node: &Node, found: i32) {
    let Err(AppendError::Producer(error)) = send(node, 0, found).await else {
        panic!("sequence {found} was not refused for its order");
    };
    assert_eq!(error, ProducerError::OutOfOrder { expected: 0, found });
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_overtakes_the_first_on_a_new_partition_waits_for_it_across_a_restart() {
    let machine = Machine::with(&[]);
    machine.run(async |node| assert_waits_for_0(node, 5).await).await;
    let run = machine.run(async |node| {
        assert_waits_for_0(node, 5).await;
        assert_eq!(send(node, 0, 0).await.unwrap(), 0);
        assert_eq!(send(node, 0, 5).await.unwrap(), 5);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_later_batch_that_is_refused_for_now_does_not_take_the_place_of_the_first() {
    let machine = Machine::with(&[]);
    let run = machine.run(async |node| {
        node.store(0).appender.expect_retry(&node.partition(0), &five_records(node, 0, 5).header);
        machine.disk.faults().next_failure = Some((DiskCall::Write, ".log", Errno::MFILE));
        assert!(matches!(send(node, 0, 0).await, Err(AppendError::Storage(_))));
        assert_waits_for_0(node, 5).await;
        sleep(SECOND).await;
        assert_eq!(send(node, 0, 0).await.unwrap(), 0);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_refused_producer_goes_on_with_a_new_epoch_or_once_another_has_written() {
    let with_new_epoch = async |node: &Node| {
        assert_waits_for_0(node, 500).await;
        assert_eq!(send(node, 1, 0).await.unwrap(), 0);
    };
    Machine::with(&[]).run(with_new_epoch).await;
    let after_another = async |node: &Node| {
        assert_waits_for_0(node, 500).await;
        write(node, "another").await;
        assert_eq!(send(node, 0, 500).await.unwrap(), 1);
    };
    Machine::with(&[]).run(after_another).await;
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_has_been_emptied_takes_any_sequence_after_a_restart_too() {
    let machine = Machine::with(&[]);
    let run = machine.run(async |node| {
        write(node, "gone").await;
        node.delete_before(0, Offset(1)).await;
    });
    run.await;
    machine.run(async |node| assert_eq!(send(node, 0, 500).await.unwrap(), 1)).await;
}
