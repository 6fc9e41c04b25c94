//! Our own files, as format version 1 has them. Stored data must open in every later release, so
//! the files under `tests/data/format-1` and `tests/data/releases` never change.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::path::Path;
use std::rc::Rc;

use super::rig::{Machine, batch, stored};
use crate::base::Offset;
use crate::base::clock::SimulatedClock;
use crate::base::config::LogConfig;
use crate::disk::{Blocking, Mode, Volume};
use crate::kafka::format::batch::{Batch, Producer};
use crate::storage::checkpoint::Checkpoint;
use crate::storage::layout;
use crate::storage::state_log::{StateLog, StateMachine};

/// The first two fill a segment. The last is only in the journal.
fn batches() -> impl Iterator<Item = Batch> {
    (0..4).map(|number| {
        let mut batch = batch(number, 100);
        batch.header.producer = Producer { id: 7, epoch: 0, base_sequence: number.into() };
        batch.renew_crc();
        batch
    })
}

fn machine() -> Machine {
    Machine::new(1, [LogConfig::with(&[("segment.bytes", "400"), ("index.interval.bytes", "0")])])
}

async fn copy_in(from: &Path, volume: &Volume, dir: &str) {
    for entry in std::fs::read_dir(from.join(dir)).unwrap().map(Result::unwrap) {
        let path = Path::new(dir).join(entry.file_name()).into_os_string().into_string().unwrap();
        if entry.path().is_dir() {
            volume.create_dir(&path).await.unwrap();
            Box::pin(copy_in(from, volume, &path)).await;
        } else {
            let file = volume.open(&path, Mode::BUFFERED.or_create()).await.unwrap();
            file.write(0, vec![std::fs::read(entry.path()).unwrap().into()]).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_directory_that_a_kill_left_in_format_1_opens_whole() {
    let machine = machine();
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-1");
    copy_in(&files, &machine.volume, "").await;
    let life = machine.run(async |node| {
        let log: Vec<_> =
            (0..).zip(batches()).map(|(at, batch)| stored(&batch, Offset(at))).collect();
        assert!(node.read_all(0).await.unwrap() == log.concat());
        for (offset, retry) in (0..).zip(batches()) {
            assert_eq!(node.append(0, retry).await.unwrap().base_offset, Offset(offset));
        }
        // Its checkpoint has no timeline.
        for (offset, millis) in (0..).zip([197, 200, 229, 11_230]) {
            let appended_at = node.partition(0).appended_at(Offset(offset)).unwrap();
            assert!((appended_at.since(SimulatedClock::START) - millis).abs() < 100);
        }
        assert!(!node.specs[0].status.has_fault());
    });
    life.await;
}

/// Notes the kind of each record.
#[derive(Default)]
struct Kinds<L>(BTreeSet<u8>, PhantomData<L>);

impl<L: StateMachine> StateMachine for Kinds<L> {
    type Record = L::Record;

    fn apply(&mut self, record: L::Record) {
        self.0.insert(postcard::to_stdvec(&record).unwrap()[0]);
    }

    fn into_records(self) -> Vec<L::Record> {
        Vec::new()
    }
}

/// `tests/interop/test_releases.py` serves the directory.
#[tokio::test]
async fn the_first_releases_directory_has_every_kind_of_record_that_it_knew() {
    async fn kinds<L: StateMachine>(volume: &Volume, path: &str) -> Vec<u8> {
        StateLog::<Kinds<L>>::check(volume, path).await.unwrap().0.0.into_iter().collect()
    }
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/releases/0.1/data");
    let volume = &Volume::new(Rc::new(Blocking::read_only()), &dir);
    assert_eq!(
        kinds::<crate::catalog::CatalogState>(volume, layout::CATALOG).await,
        Vec::from_iter(0..12)
    );
    assert_eq!(
        kinds::<Checkpoint>(volume, ".sapwood/checkpoints/2-0").await,
        Vec::from_iter(0..14)
    );
    assert_eq!(
        kinds::<crate::broker::observer::PlannerHistory>(volume, layout::PLANNER_HISTORY).await,
        [0, 1, 2]
    );
}
