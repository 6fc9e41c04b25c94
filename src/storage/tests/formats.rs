//! Our own files, as format version 1 has them. Stored data must open in every later release, so
//! the files under `tests/data/format-1` and `tests/data/releases` never change.

use std::path::Path;

use super::*;
use crate::disk::{Mode, Volume};

/// The batches in `tests/data/format-1`. The first two fill a segment, and the last is only in the
/// journal.
fn batches() -> impl Iterator<Item = Batch> {
    (0..4).map(|number| sequenced(batch(number, 100), 7, number.into()))
}

/// Copies the real directory `from/dir` to `dir` on the simulated disk.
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
    let machine = Machine::with(&[("segment.bytes", "400"), ("index.interval.bytes", "0")]);
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-1");
    copy_in(&files, &machine.volume, "").await;
    let run = machine.run(async |node| {
        let log: Vec<_> =
            (0..).zip(batches()).map(|(at, batch)| stored(&batch, Offset(at))).collect();
        assert!(node.log().await == log.concat());
        for (offset, retry) in (0..).zip(batches()) {
            assert_eq!(node.append(0, retry).await.unwrap().base_offset, Offset(offset));
        }
        // A checkpoint of format 1 has no timeline, so these times are estimates.
        for (offset, millis) in (0..).zip([197, 200, 229, 11_230]) {
            let appended_at = node.partition(0).appended_at(Offset(offset)).unwrap();
            assert!((appended_at.since(SimulatedClock::START) - millis).abs() < 100);
        }
        assert!(!node.specs[0].status.has_fault());
    });
    run.await;
}
