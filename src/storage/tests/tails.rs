//! The tails stay inside a budget whose limit moves, and take a batch of any size.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_batch_far_larger_than_the_budget_is_stored_alone_and_recovered() {
    const HUGE: usize = 100 << 20;
    let machine = Machine::new(1, vec![LogConfig::with(&[]); 2]);
    let huge = batch(1, HUGE);
    let run = machine.run(async |node| {
        let tails = &node.envs[0].memory.tails;
        node.append(1, batch(0, LARGE)).await.unwrap();
        let appending = node.append(0, huge.clone());
        while node.specs[0].stats.ingress_records.get() == 0 {
            sleep(Duration::from_millis(1)).await;
        }
        assert!(!node.partition(1).log().tail().holds(crate::base::Position::START));
        appending.await.unwrap();
        node.append(1, batch(2, SMALL)).await.unwrap();
        assert!(tails.used() < LARGE);
    });
    run.await;
    assert!(machine.read_log().await == stored(&huge, Offset(0)));
}

#[tokio::test(start_paused = true)]
async fn the_cache_shrinks_when_other_uses_take_the_memory() {
    let machine = Machine::with(&[]);
    let run = machine.run(async |node| {
        let memory = &node.envs[0].memory;
        let log = fill(node, 40, 50_000).await;
        assert!(memory.tails.used() >= log.len());
        let _state = memory.state.charge(machine.memory_bytes / 8 * 7);
        sleep(SECOND / 2).await;
        assert!(
            memory.tails.used() <= memory.tails.limit() && memory.tails.limit() < log.len() / 4
        );
        assert!(node.log().await == log);
    });
    run.await;
}
