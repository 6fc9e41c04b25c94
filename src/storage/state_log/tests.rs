use std::collections::BTreeMap;

use futures_util::future::poll_immediate;
use tokio::time::{sleep, timeout};

use super::*;
use crate::base::memory::Memory;
use crate::disk::{Simulated, TEMP_SUFFIX};

const PATH: &str = "state";
const KEYS: u64 = 64;
const SLACK: u64 = 100;

thread_local! {
    /// The most keys that one state has had in this test.
    static MOST_KEYS: Cell<usize> = const { Cell::new(0) };
}

/// A counter for each key. Its records add to those, so one that is lost or repeated shows.
#[derive(Clone, Debug, Default, PartialEq)]
struct Sums(BTreeMap<u64, u64>);

impl StateMachine for Sums {
    type Record = (u64, u64);

    const MOST_PARTS: u64 = 8;

    fn key_of((key, _): &(u64, u64)) -> u64 {
        *key
    }

    fn apply(&mut self, (key, amount): (u64, u64)) {
        *self.0.entry(key).or_default() += amount;
        MOST_KEYS.set(MOST_KEYS.get().max(self.0.len()));
    }

    fn into_records(self) -> impl IntoIterator<Item = (u64, u64)> {
        self.0
    }
}

/// Every key at `sum`.
fn all_at(sum: u64) -> Sums {
    Sums((0..KEYS).map(|key| (key, sum)).collect())
}

async fn add_one_to_all(log: &StateLog<Sums>) -> Result<(), StorageError> {
    (0..KEYS).for_each(|key| log.push(&(key, 1)));
    log.commit().await
}

/// Runs `work` beside the task that folds.
async fn while_folding<T>(log: &StateLog<Sums>, work: impl Future<Output = T>) -> T {
    let budget = Memory::new(1 << 20).state;
    tokio::select! {
        biased;
        () = log.keep_folded(SLACK, &budget) => unreachable!(),
        outcome = work => outcome,
    }
}

#[tokio::test(start_paused = true)]
async fn commits_go_on_during_a_fold_which_holds_an_eighth_of_the_state() {
    let (_disk, volume) = Simulated::with_volume(1);
    let log = StateLog::create(&volume, PATH, all_at(0)).await.unwrap();
    // The file is long by the time that folding begins, so it is folded in all eight parts.
    for _ in 0..50 {
        add_one_to_all(&log).await.unwrap();
    }
    let long = volume.read(PATH).await.unwrap().len();
    let mut sum = 50;
    let until_folded = async {
        let mut during_fold = 0;
        while volume.read(PATH).await.unwrap().len() >= long {
            let was_folding = volume.exists(&format!("{PATH}.{TEMP_SUFFIX}")).await.unwrap();
            add_one_to_all(&log).await.unwrap();
            sum += 1;
            during_fold += u32::from(was_folding && log.folding.try_lock().is_err());
        }
        during_fold
    };
    assert!(while_folding(&log, until_folded).await > 0);
    assert_eq!(MOST_KEYS.get(), KEYS as usize / 8);
    assert_eq!(StateLog::<Sums>::load(&volume, PATH).await.unwrap(), all_at(sum));
}

#[tokio::test(start_paused = true)]
async fn a_failing_disk_and_power_cuts_during_folds_neither_lose_nor_repeat_a_commit() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (disk, volume) = Simulated::with_volume(seed);
        StateLog::create(&volume, PATH, all_at(0)).await.unwrap();
        let mut committed = 0;
        let mut pushed = 0;
        for _ in 0..4 {
            let (log, found) = StateLog::<Sums>::open(&volume, PATH).await.unwrap();
            assert!((committed..=pushed).any(|sum| found == all_at(sum)), "seed {seed}: {found:?}");
            (committed, pushed) = (found.0[&0], found.0[&0]);
            disk.faults().io_errors = [0, 300, 60][rng.usize(..3)];
            let lifetime = Duration::from_micros(rng.u64(..200_000));
            let commit = async {
                loop {
                    pushed += 1;
                    if add_one_to_all(&log).await.is_ok() {
                        committed = pushed;
                    }
                    sleep(Duration::from_millis(1)).await;
                }
            };
            let _: Result<(), _> = timeout(lifetime, while_folding(&log, commit)).await;
            disk.faults().io_errors = 0;
            disk.cut_power();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_commit_goes_to_the_old_file_of_a_fold_that_was_given_up_after_its_rename() {
    let (disk, volume) = Simulated::with_volume(1);
    let log = StateLog::create(&volume, PATH, all_at(0)).await.unwrap();
    for _ in 0..9 {
        add_one_to_all(&log).await.unwrap();
    }
    let long = volume.read(PATH).await.unwrap().len();
    // The fold is polled only between two looks, so it cannot get past the sync of its rename.
    {
        let budget = Memory::new(1 << 20).state;
        let mut folding = std::pin::pin!(log.keep_folded(SLACK, &budget));
        log.overgrown.notify_one();
        while volume.read(PATH).await.unwrap().len() == long {
            assert!(poll_immediate(&mut folding).await.is_none());
            sleep(Duration::from_secs(1)).await;
        }
    }
    add_one_to_all(&log).await.unwrap();
    disk.cut_power();
    assert_eq!(StateLog::<Sums>::load(&volume, PATH).await.unwrap(), all_at(10));
}

#[tokio::test(start_paused = true)]
async fn a_commit_of_many_pieces_is_one_frame_with_its_records_in_order() {
    #[derive(Default)]
    struct Seen(Vec<Bytes>);

    impl StateMachine for Seen {
        type Record = Bytes;

        fn apply(&mut self, record: Bytes) {
            self.0.push(record);
        }

        fn into_records(self) -> impl IntoIterator<Item = Bytes> {
            self.0
        }
    }

    let (_disk, volume) = Simulated::with_volume(1);
    let log = StateLog::create(&volume, PATH, Seen::default()).await.unwrap();
    let record = |fill: u8| Bytes::from(vec![fill; usize::from(fill % 5) * 7000]);
    let records = Vec::from_iter((0..200).map(record));
    for pair in records.chunks(2) {
        log.push(&pair[0]);
        log.push_encoded(Encoded::new(&pair[1]));
    }
    log.commit().await.unwrap();
    let file = volume.read(PATH).await.unwrap();
    let frame = parse_frame(&file[FRAMES_AT..]).unwrap();
    assert_eq!(FRAMES_AT + FRAME_HEADER_BYTES + frame.len(), file.len());
    let loaded = StateLog::<Seen>::load(&volume, PATH).await.unwrap();
    assert!(loaded.0 == records);

    // A new file has many frames, some of which lie across two reads.
    StateLog::create(&volume, PATH, loaded).await.unwrap();
    assert!(StateLog::<Seen>::load(&volume, PATH).await.unwrap().0 == records);
}
