//! What storage promises when nothing is damaged.

use futures_util::future::join_all;

use super::*;

#[tokio::test(start_paused = true)]
async fn f20_a_batch_is_not_shown_before_it_is_durable() {
    let machine = Machine::with(&[]);
    let run = machine.run(async |node| {
        fill(node, 1, SMALL).await;
        let appending = node.append(0, batch(1, SMALL));
        assert_eq!(node.specs[0].stats.ingress_records.get(), 2);
        assert_eq!(node.bounds(0).high_watermark, Offset(1));
        assert_eq!(node.read(0, Offset(1), 1000).await.unwrap().bytes, 0);
        appending.await.unwrap();
        assert_eq!(node.read(0, Offset(1), 1000).await.unwrap().records, 1);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_segment_rolls_on_time_after_a_power_cut_and_an_empty_one_never() {
    for bytes in [SMALL, LARGE] {
        let machine = Machine::with(&[("segment.ms", "60000")]);
        let segments = async || machine.files(0, names::LOG).await.len();
        let appended_at = machine.run(async |node| {
            sleep(100 * SECOND).await;
            fill(node, 1, bytes).await;
            tokio::time::Instant::now()
        });
        let appended_at = appended_at.await;
        sleep(30 * SECOND).await;
        let run = machine.run(async |node| {
            tokio::time::sleep_until(appended_at + Duration::from_millis(59_800)).await;
            assert_eq!(segments().await, 1);
            tokio::time::sleep_until(appended_at + 61 * SECOND).await;
            assert_eq!(segments().await, 2);
            sleep(200 * SECOND).await;
            assert_eq!((segments().await, node.envs[0].stats.rolls_by_time.get()), (2, 1));
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_segment_is_exactly_its_batches_within_two_seconds() {
    let machine = Machine::with(&[]);
    let run = machine.run(async |node| {
        let mut expected = Vec::new();
        for bytes in [SMALL, LARGE, SMALL] {
            expected.extend(fill(node, 3, bytes).await);
            sleep(2 * SECOND).await;
            assert!(machine.volume.read(SEGMENT).await.unwrap() == expected);
        }
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn recovery_reads_the_journal_and_the_tail_and_not_the_log() {
    for (count, bytes) in [(200, LARGE), (800, 50_000)] {
        let machine = Machine::with(&[]);
        let expected = machine.run(async |node| fill(node, count, bytes).await).await;
        let before = machine.disk.bytes_read();
        let run = machine.run(async |node| {
            let read = machine.disk.bytes_read() - before;
            assert!(read < expected.len() / 8, "it read {read} of {}", expected.len());
            assert!(node.log().await == expected);
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f24_appends_that_outrun_the_disk_wait_for_memory() {
    let mut machine = Machine::with(&[]);
    machine.memory_bytes = 1 << 20;
    let run = machine.run(async |node| {
        let tails = &node.envs[0].memory.tails;
        let appends = join_all((0..200).map(|number| node.append(0, batch(number, 50_000))));
        let watching = async {
            loop {
                assert!(tails.used() < tails.limit() + (64 << 10));
                sleep(Duration::from_millis(1)).await;
            }
        };
        let outcomes = tokio::select! { outcomes = appends => outcomes, () = watching => return };
        assert!(outcomes.into_iter().map(|each| each.unwrap().base_offset.0).eq(0..200));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_reader_of_old_data_finds_its_next_bytes_read_ahead_and_evicts_no_tail() {
    let machine = Machine::with(&[]);
    machine.run(async |node| fill(node, 100, 10_000).await).await;
    let run = machine.run(async |node| {
        fill(node, 1, SMALL).await;
        let first = node.read(0, Offset(0), 100_000).await.unwrap();
        sleep(Duration::from_millis(200)).await;
        let started = tokio::time::Instant::now();
        let second = node.read(0, first.next, 100_000).await.unwrap();
        assert_eq!((second.records, started.elapsed()), (9, Duration::ZERO));

        node.log().await;
        let hits = node.envs[0].stats.cache_hits.get();
        assert_eq!(node.read(0, Offset(100), 1000).await.unwrap().records, 1);
        assert_eq!(node.envs[0].stats.cache_hits.get(), hits + 1);
    });
    run.await;
}
