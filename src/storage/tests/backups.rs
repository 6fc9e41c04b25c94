//! Backups and exports that a crash cuts short, and snapshots that outlast retention and
//! compaction.

use std::path::Path;
use std::rc::Rc;

use super::producers::send;
use super::*;
use crate::disk::{Simulated, Volume};
use crate::storage::layout::{self, DataDirState, STATE_DIR};
use crate::storage::offline::transfer::{
    BackupSource, Exporter, Generation, KafkaLog, LinkSnapshot, Staging, copy_logs, finish_commit,
};

/// Returns a machine to back up, and one whose directory is the target.
async fn machines(seed: u64, settings: &[(&str, &str)]) -> (Machine, Machine) {
    let machine = Machine::new(seed, [LogConfig::with(settings)]);
    machine.disk.make_moves_atomic();
    let original = machine.at("original").await;
    let copy = machine.at("copy").await;
    copy.volume.create_dir(STATE_DIR).await.unwrap();
    copy.volume.sync_dir("", SyncPoint::Probe).await.unwrap();
    copy.volume.sync_root().await.unwrap();
    (original, copy)
}

/// Backs `from` up, and keeps two generations. Returns how many bytes were copied.
async fn back_up(
    from: &Machine,
    to: &Machine,
    snapshot: Option<LinkSnapshot>,
) -> Result<u64, StorageError> {
    finish_commit(&to.volume).await?;
    let is_first = layout::state(&to.volume).await? != DataDirState::Formatted;
    let outgoing = (!is_first).then(|| "t-0".to_owned()).into_iter().collect();
    let specs = from.specs().into_iter().map(|spec| (spec.id, spec)).collect();
    let source = BackupSource { volume: &from.volume, snapshot };
    let newest = if is_first { None } else { Generation::all_in(&to.volume).await?.pop() };
    let previous = newest.map_or(0, |generation| generation.number);
    let staging = Staging::begin(&to.volume).await?;
    Generation::label(&staging.volume, previous + 1, Timestamp(0)).await?;
    let copied = copy_logs(source, &specs, &staging, outgoing, &()).await?;
    Generation::remove_before(&to.volume, previous).await?;
    Ok(copied.copied_bytes)
}

/// Serves a backup where it lies, and returns its log, or `None` if it is refused.
async fn restore(copy: &Machine) -> Option<Vec<u8>> {
    finish_commit(&copy.volume).await.ok()?;
    copy.until_killed(async { copy.boot(1).await.ok()?.read_all(0).await.ok() }).await
}

/// Appends batches in a run that ends in a clean stop or a kill. Returns the whole log.
async fn add(original: &Machine, batches: usize, stops: bool) -> Vec<u8> {
    let run = original.run(async |node| {
        fill(node, batches, 1000).await;
        if stops {
            node.close().await;
        }
        node.log().await
    });
    run.await
}

/// The number of each generation, and the log that a restore of it serves.
async fn generations(copy: &Machine) -> Option<Vec<(u64, Vec<u8>)>> {
    finish_commit(&copy.volume).await.ok()?;
    let mut all = Vec::new();
    for Generation { number, volume, .. } in Generation::all_in(&copy.volume).await.ok()? {
        let restored = copy.at(&format!("restored-{number}")).await;
        restored.volume.create_dir(STATE_DIR).await.unwrap();
        back_up(&Machine { volume, ..copy.clone() }, &restored, None).await.ok()?;
        all.push((number, restore(&restored).await?));
    }
    Some(all)
}

/// Cuts the power during a third backup, which moves the second out of its way and removes the
/// first. Returns how many seeds end with generations 1 and 2, with 2 and 3, and with anything
/// else.
async fn cut_the_third_backup_short(skipped: Option<SyncPoint>) -> [u32; 3] {
    let mut counts = [0; 3];
    for seed in 0..150 {
        let (original, copy) = machines(seed, &[("segment.bytes", "5000")]).await;
        let mut logs = Vec::new();
        for (number, batches) in [(1, 5), (2, 1)] {
            logs.push((number, add(&original, batches, true).await));
            back_up(&original, &copy, None).await.unwrap();
        }
        logs.push((3, add(&original, [1, 5][seed as usize % 2], true).await));
        copy.disk.skip(skipped);
        let is_done =
            timeout(Duration::from_millis(seed * 6), back_up(&original, &copy, None)).await.is_ok();
        copy.disk.cut_power();
        copy.disk.skip(None);
        let found = generations(&copy).await.unwrap_or_default();
        let outcomes = [found == logs[..2] && !is_done, found == logs || found == logs[1..], true];
        counts[outcomes.iter().position(|holds| *holds).unwrap()] += 1;
    }
    counts
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_leaves_every_generation_whole_and_only_by_its_syncs() {
    let [earlier, later, neither] = cut_the_third_backup_short(None).await;
    assert!(earlier > 10 && later > 10 && neither == 0, "{earlier} {later} {neither}");
    for sync_point in [SyncPoint::Staged, SyncPoint::Arrival] {
        assert!(cut_the_third_backup_short(Some(sync_point)).await[2] > 0, "{sync_point:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flip_in_any_field_of_a_kept_batch_is_not_carried_into_the_next_backup() {
    const HEADER_BITS: usize = 8 * 61;
    for bit in (0..HEADER_BITS + 80).step_by(7) {
        let (original, copy) = machines(bit as u64, &[("segment.bytes", "8000")]).await;
        add(&original, 13, true).await;
        back_up(&original, &copy, None).await.unwrap();
        // One segment is closed, and the other is active.
        for path in copy.files(0, "log").await {
            copy.flip_bit(&path, bit).await;
        }
        let log = add(&original, 1, true).await;
        assert_eq!(back_up(&original, &copy, None).await.unwrap(), log.len() as u64, "bit {bit}");
        assert!(restore(&copy).await == Some(log), "bit {bit}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_backup_that_a_power_cut_ends_is_whole_or_refused() {
    for seed in 0..60 {
        let (original, copy) = machines(seed, &[("segment.bytes", "5000")]).await;
        let log = add(&original, 6, seed % 2 == 0).await;
        let _ =
            timeout(Duration::from_millis(30 + seed * 8), back_up(&original, &copy, None)).await;
        copy.disk.cut_power();
        if layout::state(&copy.volume).await.unwrap() == DataDirState::Unfinished {
            assert!(restore(&copy).await.is_none());
            back_up(&original, &copy, None).await.unwrap();
        }
        let is_untouched = layout::state(&copy.volume).await.unwrap() == DataDirState::New;
        assert!(is_untouched || restore(&copy).await == Some(log), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_file_of_an_exported_log_survives_a_power_cut() {
    for seed in 0..20 {
        let (original, kafka) = machines(seed, &[("segment.bytes", "8000")]).await;
        add(&original, 13, true).await;
        kafka.volume.create_dir("t-0").await.unwrap();
        kafka.volume.sync_dir("", SyncPoint::Probe).await.unwrap();
        let empty = KafkaLog::list(&kafka.volume, "t-0").await.unwrap();
        let exporter = Exporter::of(&original.volume, &()).await.unwrap();
        exporter.export(&original.specs()[0], &empty).await.unwrap();
        let files = async || {
            let mut files = Vec::new();
            for entry in kafka.volume.list("t-0").await.unwrap() {
                let contents = kafka.volume.read(&format!("t-0/{}", entry.name)).await.unwrap();
                files.push((entry, contents));
            }
            files
        };
        let written = files().await;
        kafka.disk.cut_power();
        assert!(written.len() == 10 && files().await == written, "seed {seed}");
    }
}

async fn link_snapshot(node: &Node, number: u64) -> Option<LinkSnapshot> {
    let snapshot = LinkSnapshot { id: number, shards: 1 };
    assert!(snapshot.take(node.store(0), 0, async { true }).await.unwrap());
    Some(snapshot)
}

#[tokio::test(start_paused = true)]
async fn a_backup_of_a_running_or_a_killed_broker_knows_the_retries_of_many_producers() {
    const MANY: i64 = 2500;
    let (original, of_running) = machines(1, &[("segment.bytes", "100000")]).await;
    let run = original.run(async |node| {
        send(node, 0..MANY, 0).await;
        let snapshot = link_snapshot(node, 1).await;
        send(node, 0..MANY, 1).await;
        back_up(&original, &of_running, snapshot).await.unwrap();
        send(node, 0..100, 2).await;
    });
    run.await;
    let root = Volume::new(Rc::new(original.disk.clone()), Path::new(Simulated::ROOT));
    let of_killed = Machine { volume: root, ..original.clone() }.at("killed").await;
    of_killed.volume.create_dir(STATE_DIR).await.unwrap();
    of_killed.volume.sync_dir("", SyncPoint::Probe).await.unwrap();
    of_killed.volume.sync_root().await.unwrap();
    back_up(&original, &of_killed, None).await.unwrap();
    for (copy, records) in [(of_running, MANY), (of_killed, 2 * MANY + 100)] {
        assert!(copy.verify().await.1.damage.is_empty());
        let run = copy.run(async |node| {
            assert_eq!(node.bounds(0).high_watermark.0, records);
            // Each batch is either a retry or its producer's next, and so gets its first offset.
            for (sequence, count) in (0..).zip([MANY, MANY, 100]) {
                let offsets = (i64::from(sequence) * MANY..).take(count as usize);
                assert_eq!(send(node, 0..count, sequence).await, Vec::from_iter(offsets));
            }
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_outlasts_compaction_and_a_compacted_segment_is_not_added_to() {
    let settings = [
        ("segment.bytes", "300"),
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    for later_writes in [1, 4, 12] {
        let (original, copy) = machines(later_writes, &settings).await;
        let run = original.run(async |node| {
            for entries in ["a=1", "b=1", "c=1", "d=1", "a=2", "a=3"] {
                write(node, entries).await;
            }
            let snapshot = link_snapshot(node, 1).await;
            let linked = node.log().await;
            for _ in 0..later_writes {
                write(node, "b=2 c=2").await;
            }
            sleep(10 * CHECK_INTERVAL).await;
            back_up(&original, &copy, snapshot).await.unwrap();
            let kept = copy.contents(names::LOG).await.concat();
            assert_eq!(decode(&kept).last(), decode(&linked).last());
            assert!(decode(&kept).iter().any(|record| record.key.as_deref() == Some(b"b")));
            back_up(&original, &copy, link_snapshot(node, 2).await).await.unwrap();
            node.log().await
        });
        let log = run.await;
        let copy = Machine { cleaner_backoff: None, ..copy.clone() };
        assert_eq!(decode(&restore(&copy).await.unwrap()), decode(&log));
    }
}
