//! One suite for all three back ends, and the simulated one's own promises.

use std::collections::BTreeSet;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use rustix::process::{Resource, Rlimit, Uid, getrlimit, setrlimit};
use rustix::thread::set_thread_uid;
use tokio::task::LocalSet;

use super::*;

fn blocks(fill: u8, count: usize) -> Bytes {
    AlignedBuf::padded(&vec![fill; count * BLOCK])
}

async fn direct_writes_read_back_from_any_position(volume: Volume) {
    let file = volume.open("f", Mode::DIRECT.or_create()).await.unwrap();
    file.write(0, vec![blocks(1, 1), Bytes::new(), blocks(2, 2)]).await.unwrap();
    file.write_durably(2 * BLOCK as u64, vec![blocks(3, 1)], SyncPoint::Probe).await.unwrap();
    file.sync(SyncPoint::Probe).await.unwrap();
    assert_eq!(file.read(4094..4098).await.unwrap()[..], [1, 1, 2, 2]);
    assert_eq!(file.read(8191..8193).await.unwrap()[..], [2, 3]);
}

async fn a_write_may_have_more_pieces_than_one_system_call_takes(volume: Volume) {
    let file = volume.open("f", Mode::DIRECT.or_create()).await.unwrap();
    let pieces: Vec<_> = (0..1500).map(|n| blocks(n as u8, 1)).collect();
    file.write(0, pieces.clone()).await.unwrap();
    assert!(file.read(0..1500 * BLOCK as u64).await.unwrap() == pieces.concat());
}

async fn operations_may_outnumber_the_ring(volume: Volume) {
    let file = volume.open("f", Mode::DIRECT.or_create()).await.unwrap();
    let at = |n: u64| n * BLOCK as u64;
    let writes = join_all((0..700).map(|n| file.write(at(n), vec![blocks(n as u8, 1)]))).await;
    assert!(writes.iter().all(Result::is_ok));
    let reads = join_all((0..700).map(|n| file.read(at(n)..at(n) + 1))).await;
    assert!(reads.into_iter().map(|read| read.unwrap()[0]).eq((0..700).map(|n| n as u8)));
}

async fn reserving_keeps_the_length_and_cutting_sets_it(volume: Volume) {
    let len = async || volume.list("").await.unwrap()[0].len;
    let file = volume.open("f", Mode::DIRECT.or_create()).await.unwrap();
    file.reserve(0..1 << 20, SpacePriority::Ordinary).await.unwrap();
    assert_eq!(len().await, Some(0));
    file.write(0, vec![blocks(9, 2)]).await.unwrap();
    file.set_len(5000).await.unwrap();
    assert_eq!(len().await, Some(5000));
    assert_eq!(file.read(4999..5000).await.unwrap()[..], [9]);
    assert!(file.read(0..5001).await.is_err());
}

async fn names_are_made_listed_replaced_and_removed(volume: Volume) {
    assert!(volume.read("d/f").await.unwrap_err().is_missing());
    for contents in ["the first", "second"] {
        volume.create_dir("d").await.unwrap();
        volume.replace("d/f", contents.into()).await.unwrap();
        assert_eq!(volume.read("d/f").await.unwrap(), contents);
    }
    assert_eq!(volume.list("").await.unwrap(), [Entry { name: "d".into(), len: None }]);
    assert_eq!(volume.list("d").await.unwrap(), [Entry { name: "f".into(), len: Some(6) }]);
    let file = volume.open("d/f", Mode::BUFFERED).await.unwrap();
    assert!(!file.is_unlinked().await.unwrap());
    volume.remove("d/f").await.unwrap();
    volume.remove("d/f").await.unwrap();
    assert!(file.is_unlinked().await.unwrap());
    assert_eq!(volume.list("d").await.unwrap(), []);

    volume.replace("d/f", "moved".into()).await.unwrap();
    volume.rename("d", "e").await.unwrap();
    assert_eq!(volume.read("e/f").await.unwrap(), "moved");
    volume.remove_dir("e").await.unwrap();
    assert_eq!(volume.list("").await.unwrap(), []);
}

async fn an_abandoned_read_harms_nothing(volume: Volume) {
    let file = volume.open("f", Mode::DIRECT.or_create()).await.unwrap();
    file.write(0, vec![blocks(5, 64)]).await.unwrap();
    for _ in 0..100 {
        drop(file.read(0..64 * BLOCK as u64).now_or_never());
    }
    assert!(file.read(0..64 * BLOCK as u64).await.unwrap() == blocks(5, 64));
}

/// Runs `test` on real files, directly if their filesystem allows it.
async fn on_files(disk: impl FnOnce(Blocking) -> Rc<dyn Disk>, test: impl AsyncFnOnce(Volume)) {
    let dir = tempfile::tempdir().unwrap();
    let probe = tempfile::NamedTempFile::new().unwrap();
    let pool = Blocking::new(Blocking::allows_direct(probe.path()).unwrap());
    LocalSet::new().run_until(async { test(Volume::new(disk(pool), dir.path())).await }).await;
}

macro_rules! suite {
    ($($test:ident),*) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            #[ignore = "needs io_uring; tests/interop/run runs it"]
            async fn uring() {
                on_files(|pool| Rc::new(Uring::start(pool, None).unwrap()), $test).await;
            }

            #[tokio::test]
            async fn blocking() {
                on_files(|pool| Rc::new(pool), $test).await;
            }

            #[tokio::test(start_paused = true)]
            async fn simulated() {
                $test(Simulated::with_volume(1).1).await;
            }
        }
    )*};
}

suite!(
    direct_writes_read_back_from_any_position,
    a_write_may_have_more_pieces_than_one_system_call_takes,
    operations_may_outnumber_the_ring,
    reserving_keeps_the_length_and_cutting_sets_it,
    names_are_made_listed_replaced_and_removed,
    an_abandoned_read_harms_nothing
);

/// The limit binds no thread of root's, so the tests that run beside this one do not notice it.
#[test]
#[ignore = "needs io_uring and root; tests/interop/run runs it"]
fn a_ring_that_can_start_no_thread_loses_no_work() {
    const NOBODY: Uid = Uid::from_raw_unchecked(65534);
    let work = async |volume: Volume| {
        let direct = volume.open("direct", Mode::DIRECT.or_create()).await.unwrap();
        let buffered = volume.open("buffered", Mode::BUFFERED.or_create()).await.unwrap();
        set_thread_uid(NOBODY).expect("this test needs root");
        let limit = getrlimit(Resource::Nproc);
        setrlimit(Resource::Nproc, Rlimit { current: Some(0), ..limit }).unwrap();
        assert!(std::thread::Builder::new().spawn(|| ()).is_err());
        for file in [direct, buffered] {
            file.reserve(0..1 << 20, SpacePriority::Ordinary).await.unwrap();
            file.write(0, vec![blocks(1, 1)]).await.unwrap();
            file.write_durably(BLOCK as u64, vec![blocks(2, 1)], SyncPoint::Probe).await.unwrap();
            file.sync(SyncPoint::Probe).await.unwrap();
            assert_eq!(file.read(4095..4097).await.unwrap()[..], [1, 2]);
        }
        setrlimit(Resource::Nproc, limit).unwrap();
    };
    let dir = tempfile::tempdir().unwrap();
    let on_a_new_ring = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        LocalSet::new().block_on(&builder.enable_all().build().unwrap(), async {
            let disk = Uring::start(Blocking::new(true), None).unwrap();
            work(Volume::new(Rc::new(disk), dir.path())).await;
        });
    };
    std::thread::scope(|scope| scope.spawn(on_a_new_ring).join().unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_keeps_what_was_synced_and_any_part_of_the_rest() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..200 {
        let (disk, volume) = Simulated::with_volume(seed);
        volume.replace("synced", vec![1; 1024].into()).await.unwrap();
        let file = volume.open("synced", Mode::BUFFERED).await.unwrap();
        file.write(0, vec![vec![2; 1024].into()]).await.unwrap();
        volume.write("unlisted", Bytes::new()).await.unwrap().sync(SyncPoint::Probe).await.unwrap();
        disk.cut_power();
        let bytes = volume.read("synced").await.unwrap();
        outcomes.insert((bytes[0], bytes[1023], volume.read("unlisted").await.is_ok()));
    }
    assert_eq!(outcomes.len(), 8, "each sector is old or new, and the name is there or not");
}
