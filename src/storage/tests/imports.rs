//! Imports of Kafka's logs, in states that a real Kafka is hard to leave in.

use std::ops::Range;

use super::producers::send;
use super::*;
use crate::base::Position;
use crate::disk::Sharing;
use crate::kafka::format::index;
use crate::storage::layout::STATE_DIR;
use crate::storage::offline::transfer::{Importer, KafkaLog, Staging, commit_import};

const BATCH_BYTES: usize = 170;

/// A directory with Kafka's files for the partition `t-0`, and one to import them to.
struct ImportRig {
    kafka: Machine,
    ours: Machine,
}

/// A batch of one record for each offset, whose leader epoch is its number of hundreds.
fn batches(offsets: impl IntoIterator<Item = i64>) -> Vec<u8> {
    let stamped = |offset: i64| {
        let mut batch = batch(7, 100);
        batch.header.base_offset = Offset(offset);
        batch.header.leader_epoch = (offset / 100 % 10) as i32;
        batch.to_bytes()
    };
    offsets.into_iter().flat_map(stamped).collect()
}

impl ImportRig {
    async fn new(files: &[(i64, &str, Vec<u8>)]) -> Self {
        let machine = Machine::with(&[("retention.ms", "-1")]);
        let kafka = machine.at("kafka").await;
        let ours = machine.at("ours").await;
        kafka.volume.create_dir("t-0").await.unwrap();
        ours.volume.create_dir(STATE_DIR).await.unwrap();
        for (base, extension, contents) in files {
            let path = names::segment_path("t-0", Offset(*base), extension);
            let file = kafka.volume.write(&path, contents.clone().into()).await.unwrap();
            file.sync(SyncPoint::Probe).await.unwrap();
        }
        machine.disk.make_moves_atomic();
        ours.volume.sync_dir("", SyncPoint::Probe).await.unwrap();
        kafka.volume.sync_dir("", SyncPoint::Probe).await.unwrap();
        kafka.volume.sync_dir("t-0", SyncPoint::Probe).await.unwrap();
        Self { kafka, ours }
    }

    /// Imports the log once `edit` has set its offsets, cuts the power, and verifies the result.
    async fn import(
        &mut self,
        edit: impl FnOnce(&mut KafkaLog),
    ) -> Result<Range<i64>, StorageError> {
        let mut log = KafkaLog::list(&self.kafka.volume, "t-0").await?;
        edit(&mut log);
        let staging = Staging::begin(&self.ours.volume).await?;
        let spec = self.ours.specs().remove(0);
        let importer = Importer {
            staging: Some(&staging),
            sharing: Some(Sharing::HardLink),
            now: SimulatedClock::START,
            producer_expiry_ms: self.ours.producer_expiry_ms,
            progress: &(),
        };
        let imported = importer.import(&log, spec.id, &spec.config, |highest| highest + 1).await?;
        let offsets = imported.offsets();
        self.ours.epochs = imported.epochs.clone();
        commit_import(&staging, [(spec.id, imported)]).await?;
        self.ours.disk.cut_power();
        assert!(self.ours.verify().await.1.damage.is_empty());
        Ok(offsets.start.0..offsets.end.0)
    }

    async fn repair(&self) {
        let report = self.ours.repair().await;
        assert!(!report.damage.is_empty() && report.losses.is_empty(), "{:?}", report.losses);
    }

    async fn offsets(&self) -> Vec<i64> {
        let log = self.ours.read_log().await;
        decode(&log).iter().map(|record| record.offset.0).collect()
    }
}

fn stopped_cleanly(log: &mut KafkaLog) {
    log.recovery_point = Offset::MAX;
}

#[tokio::test(start_paused = true)]
async fn a_swap_counts_only_once_kafka_has_decided_it() {
    let old = [(0, "log", batches(0..3)), (3, "log", batches(3..6)), (6, "log", batches(6..8))];
    let swap = (0, "log.swap", batches([1, 5]));
    let cases = [
        (vec![swap.clone(), (0, "log.deleted", batches(0..3))], vec![1, 5, 6, 7]),
        (
            vec![(3, "log.swap", batches([5])), (0, "log.cleaned", batches([1]))],
            Vec::from_iter(0..8),
        ),
        (vec![(0, "log.cleaned", vec![9; 5])], Vec::from_iter(0..8)),
    ];
    for (leftovers, expected) in cases {
        let mut rig = ImportRig::new(&[&old[..], &leftovers].concat()).await;
        assert_eq!(rig.import(stopped_cleanly).await.unwrap(), 0..8);
        assert_eq!(rig.offsets().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_last_batch_that_was_never_flushed_may_be_left_out() {
    let whole = batches(0..3);
    let torn = [&whole[..400], &[0; 5000]].concat();
    let mut rotten = whole.clone();
    rotten[300] ^= 1;
    let mut overlong = whole.clone();
    overlong[BATCH_BYTES + 9] ^= 1;
    for (last, recovery_point, end) in [
        (&whole[..400], 0, Some(2)),
        (&torn, 2, Some(2)),
        (&torn, 3, None),
        (&rotten, 0, None),
        (&overlong, 0, None),
    ] {
        let mut rig = ImportRig::new(&[(0, "log", last.to_vec())]).await;
        let imported = rig.import(|log| log.recovery_point = Offset(recovery_point)).await;
        assert_eq!(imported.ok().map(|offsets| offsets.end), end);
    }
    let mut rig = ImportRig::new(&[(0, "log", torn), (3, "log", batches([3]))]).await;
    assert!(matches!(rig.import(|_| ()).await, Err(StorageError::Damaged { position: 340, .. })));
}

#[tokio::test(start_paused = true)]
async fn the_log_start_and_the_end_survive_gaps_of_any_length() {
    const FAR: i64 = 5 << 31;
    let files =
        [(0, "log", batches(0..2)), (2, "log", batches([2, 4])), (FAR, "log", batches([FAR + 1]))];
    for (start, offsets, records) in [
        (0, 0..FAR + 2, vec![0, 1, 2, 4, FAR + 1]),
        (3, 3..FAR + 2, vec![4, FAR + 1]),
        (FAR + 9, FAR + 9..FAR + 9, vec![]),
    ] {
        let mut rig = ImportRig::new(&files).await;
        assert_eq!(rig.import(|log| log.start = Offset(start)).await.unwrap(), offsets);
        assert_eq!(rig.offsets().await, records);
        let appended = rig.ours.run(async |node| node.append(0, batch(1, 1)).await.unwrap()).await;
        assert_eq!(appended.base_offset.0, offsets.end);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_leader_epoch_is_found_and_mended_among_several() {
    let mut rig =
        ImportRig::new(&[(98, "log", batches(98..103)), (103, "log", batches([103]))]).await;
    rig.import(|_| ()).await.unwrap();
    let path = &rig.ours.files(0, names::LOG).await[0];
    rig.ours.flip_bit(path, (3 * BATCH_BYTES + 15) * 8).await;
    assert!(rig.ours.run(async |node| node.read_all(0).await.is_err()).await);
    rig.repair().await;
    assert!(rig.ours.volume.read(path).await.unwrap() == batches(98..103));
}

#[tokio::test(start_paused = true)]
async fn an_unread_segment_may_have_gaps_and_a_followers_index() {
    let offsets = [0, 1, 4, 5, 6, 8, 9];
    let mut entries = Vec::new();
    let mut times = Vec::new();
    // As in a follower's index, the first entry stands for three batches that were appended
    // together.
    for (last, batch) in [(6, 2), (9, 6)] {
        let position = Position::START + batch * BATCH_BYTES;
        index::put_offset_entry(&mut entries, Offset(0), Offset(last), position);
    }
    index::put_time_entry(&mut times, Offset(0), Timestamp(SimulatedClock::START.0 + 7), Offset(0));
    let no_producers =
        [&[0, 1], &crc_fast::crc32_iscsi(&[0; 4]).to_be_bytes()[..], &[0; 4]].concat();
    let mut rig = ImportRig::new(&[
        (0, "log", batches(offsets)),
        (0, "index", entries.clone()),
        (0, "timeindex", times),
        (10, "snapshot", no_producers),
        (10, "log", batches([10])),
    ])
    .await;
    rig.import(stopped_cleanly).await.unwrap();
    let ours = &rig.ours;
    let index = names::segment_path("t-0", Offset(0), names::INDEX);
    assert!(ours.volume.read(&index).await.unwrap() == entries);
    let each_offset_is_found = async || {
        let run = ours.run(async |node| {
            for from in 0..=10 {
                let read = node.read(0, Offset(from), 1).await.unwrap().pieces.concat();
                let expected = offsets.into_iter().find(|offset| *offset >= from).unwrap_or(10);
                assert_eq!(decode(&read)[0].offset.0, expected);
            }
        });
        run.await
    };
    each_offset_is_found().await;
    ours.flip_bit(&index, 3).await;
    each_offset_is_found().await;
    ours.run_and_stop(async |_| ()).await;
    ours.lose_checkpoint().await;
    rig.repair().await;
    each_offset_is_found().await;
}

#[tokio::test(start_paused = true)]
async fn an_import_knows_the_retries_of_many_producers_and_leaves_out_those_that_have_expired() {
    const MANY: i64 = 3000;
    const EXPIRED: i64 = 500;
    // Producers count down, so that none is added at the end of the table.
    let log = |offsets: Range<i64>| {
        let stamped = |offset| {
            let age_ms = if offset < EXPIRED { YEAR_MS } else { 0 };
            let batch = dated(b"v", Timestamp(SimulatedClock::START.0 - age_ms));
            stored(&sequenced(batch, MANY - 1 - offset, 0), Offset(offset))
        };
        Vec::from_iter(offsets.flat_map(stamped))
    };
    let mut rig = ImportRig::new(&[(0, "log", log(0..2000)), (2000, "log", log(2000..MANY))]).await;
    assert_eq!(rig.import(stopped_cleanly).await.unwrap(), 0..MANY);
    let run = rig.ours.run(async |node| {
        assert_eq!(node.envs[0].stats.producer_pairs.get() as i64, MANY - EXPIRED);
        assert_eq!(send(node, 0..MANY - EXPIRED, 0).await, Vec::from_iter((EXPIRED..MANY).rev()));
    });
    run.await;
}
