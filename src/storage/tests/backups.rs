//! Backups that a crash cuts short, and pins that outlast retention and compaction.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::rig::{CHECK_INTERVAL, Machine, Node, decode, fill, write};
use crate::config::LogConfig;
use crate::disk::Barrier;
use crate::storage::StorageError;
use crate::storage::layout::{self, STATE_DIR, State};
use crate::storage::transfer::{Backup, Original, Pins, Staging, settle};

/// An original, and the directory of its backup.
async fn machines(seed: u64, settings: &[(&str, &str)]) -> (Machine, Machine) {
    let machine = Machine::new(seed, [LogConfig::with(settings)]);
    machine.disk.make_moves_atomic();
    let (original, copy) = (machine.at("original").await, machine.at("copy").await);
    copy.volume.create_dir(STATE_DIR).await.unwrap();
    copy.volume.sync_all(Barrier::Probe).await.unwrap();
    (original, copy)
}

async fn back_up(from: &Machine, to: &Machine, pins: Option<Pins>) -> Result<u64, StorageError> {
    settle(&to.volume).await?;
    let is_first = layout::state(&to.volume).await? != State::Formatted;
    let outgoing = (!is_first).then(|| "t-0".to_owned()).into_iter().collect();
    let specs = from.specs().into_iter().map(|spec| (spec.id, spec)).collect();
    let original = Original { volume: &from.volume, pinned: pins.map(|it| (it, 1)) };
    let mut backup = Backup::new(original, &to.volume, &());
    backup.take(&specs, (Staging::begin(&to.volume).await?, outgoing)).await?;
    Ok(backup.copied_bytes.get())
}

async fn restore(copy: &Machine) -> Option<Vec<u8>> {
    settle(&copy.volume).await.ok()?;
    copy.until_killed(async { copy.boot(1).await.ok()?.read_all(0).await.ok() }).await
}

/// Gives the log as it then is.
async fn add(original: &Machine, batches: usize, stops: bool) -> Vec<u8> {
    let life = original.run(async |node| {
        fill(node, batches, 1000).await;
        if stops {
            node.close().await;
        }
        node.read_all(0).await.unwrap()
    });
    life.await
}

/// How many seeds end with the earlier backup, with the later, and with neither.
async fn cut_the_second_backup_short(skipped: Option<Barrier>) -> [u32; 3] {
    let mut counts = [0; 3];
    for seed in 0..150 {
        let (original, copy) = machines(seed, &[("segment.bytes", "5000")]).await;
        let earlier = add(&original, 6, true).await;
        back_up(&original, &copy, None).await.unwrap();
        let later = add(&original, [1, 5][seed as usize % 2], true).await;
        copy.disk.skip(skipped);
        let is_done =
            timeout(Duration::from_millis(seed * 3), back_up(&original, &copy, None)).await.is_ok();
        copy.disk.cut_power();
        copy.disk.skip(None);
        let restored = restore(&copy).await;
        let outcomes = [restored == Some(earlier) && !is_done, restored == Some(later), true];
        counts[outcomes.iter().position(|it| *it).unwrap()] += 1;
    }
    counts
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_leaves_the_earlier_backup_or_the_later_and_only_by_its_syncs() {
    let [earlier, later, neither] = cut_the_second_backup_short(None).await;
    assert!(earlier > 10 && later > 10 && neither == 0, "{earlier} {later} {neither}");
    for barrier in [Barrier::Staged, Barrier::Arrival] {
        assert!(cut_the_second_backup_short(Some(barrier)).await[2] > 0, "{barrier:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_backup_that_a_power_cut_ends_is_whole_or_refused() {
    for seed in 0..60 {
        let (original, copy) = machines(seed, &[("segment.bytes", "5000")]).await;
        let log = add(&original, 6, seed % 2 == 0).await;
        let _ =
            timeout(Duration::from_millis(30 + seed * 5), back_up(&original, &copy, None)).await;
        copy.disk.cut_power();
        if layout::state(&copy.volume).await.unwrap() == State::Unfinished {
            assert!(restore(&copy).await.is_none());
            back_up(&original, &copy, None).await.unwrap();
        }
        let is_untouched = layout::state(&copy.volume).await.unwrap() == State::New;
        assert!(is_untouched || restore(&copy).await == Some(log), "seed {seed}");
    }
}

async fn pin(node: &Node, number: u64) -> Option<Pins> {
    assert!(node.store(0).pin((Pins(number), 0), async { true }).await.unwrap());
    Some(Pins(number))
}

#[tokio::test(start_paused = true)]
async fn what_is_pinned_outlasts_compaction_and_a_compacted_segment_is_not_added_to() {
    let settings = [
        ("segment.bytes", "300"),
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    for later_writes in [1, 4, 12] {
        let (original, copy) = machines(later_writes, &settings).await;
        let life = original.run(async |node| {
            for entries in ["a=1", "b=1", "c=1", "d=1", "a=2", "a=3"] {
                write(node, entries).await;
            }
            let (pins, pinned) = (pin(node, 1).await, node.read_all(0).await.unwrap());
            for _ in 0..later_writes {
                write(node, "b=2 c=2").await;
            }
            sleep(10 * CHECK_INTERVAL).await;
            back_up(&original, &copy, pins).await.unwrap();
            let mut kept = Vec::new();
            for path in copy.files(0, "log").await {
                kept.extend(copy.volume.read(&path).await.unwrap());
            }
            assert_eq!(decode(&kept).last(), decode(&pinned).last());
            assert!(decode(&kept).iter().any(|it| it.key.as_deref() == Some(b"b")));
            back_up(&original, &copy, pin(node, 2).await).await.unwrap();
            node.read_all(0).await.unwrap()
        });
        let (log, copy) = (life.await, Machine { cleaner_backoff: None, ..copy.clone() });
        assert_eq!(decode(&restore(&copy).await.unwrap()), decode(&log));
    }
}
