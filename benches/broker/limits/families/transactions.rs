//! The script of a transaction that takes in every partition of a topic, and an offset of each.

use sapwood::unstable::messages::*;

use super::partitions::Topic;
use super::timer::Timer;
use crate::Result;
use crate::session::until;

pub async fn run(timer: &mut Timer, topic: &Topic) -> Result<()> {
    let name = || topic.name.clone();
    let init = InitProducerIdRequest {
        transactional_id: Some(name()),
        transaction_timeout_ms: 60_000,
        ..Default::default()
    };
    let InitProducerIdResponse { producer_id, producer_epoch, .. } = timer.time(init).await?;
    let add = AddPartitionsToTxnRequest {
        transactional_id: name(),
        producer_id,
        producer_epoch,
        topics: topic.whole(),
        ..Default::default()
    };
    timer.time(add).await?;
    let add = AddOffsetsToTxnRequest {
        transactional_id: name(),
        producer_id,
        producer_epoch,
        group: name(),
    };
    timer.time(add).await?;
    let partitions = topic.each(|index| TxnPartitionCommit { index, ..Default::default() });
    let commit = TxnOffsetCommitRequest {
        transactional_id: name(),
        group: name(),
        producer_id,
        producer_epoch,
        topics: vec![TxnTopicCommit { name: name(), partitions }],
        ..Default::default()
    };
    timer.time(commit).await?;
    let describe = DescribeTransactionsRequest { ids: vec![name()] };
    timer.time(describe.clone()).await?;
    let end =
        EndTxnRequest { transactional_id: name(), producer_id, producer_epoch, is_committed: true };
    timer.time(end).await?;
    until("the markers", async || {
        let state = timer.connection.call(&describe).await?.transactions.remove(0).state;
        Ok((state == "CompleteCommit").then_some(()))
    })
    .await
}
