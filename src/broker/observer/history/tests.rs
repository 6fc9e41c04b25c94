use super::*;
use crate::disk::{Mode, Simulated, SyncPoint};
use crate::planner::history::Traffic;
use crate::storage::layout::STATE_DIR;

const HOUR_MS: u64 = 3_600_000;

async fn fresh(seed: u64) -> (Simulated, Volume) {
    let (disk, volume) = Simulated::with_volume(seed);
    volume.create_dir(STATE_DIR).await.unwrap();
    volume.sync_parent(STATE_DIR, SyncPoint::Probe).await.unwrap();
    (disk, volume)
}

fn topic(number: usize) -> Uuid {
    Uuid((number as u128 | 0xabcd << 112).to_be_bytes())
}

/// Each window is so long that it is a period of its own in a week's history.
fn window(number: u64) -> Window {
    Window {
        end: Timestamp((1_800_000_000_000 + number * 6 * HOUR_MS) as i64),
        millis: 6 * HOUR_MS,
        planned_millis: 6 * HOUR_MS,
        history_millis: 7 * 24 * HOUR_MS,
    }
}

/// Adds and stores window `number`, in which only these `topics` exist.
async fn observe(history: &mut HistoryStore, number: u64, topics: &[usize], bytes: &[u64]) {
    let intake = WindowIngress { records: bytes[0] / 100, bytes: bytes.into() };
    let intakes = topics.iter().map(|number| (topic(*number), intake.clone())).collect();
    let ids = BTreeSet::from_iter(topics.iter().copied().map(topic));
    history.retain_topics(|id| ids.contains(&id));
    history.add(Record::Window(window(number), intakes));
    history.store().await;
}

fn windows(history: &HistoryStore) -> Vec<u64> {
    let topics = &history.state.topics;
    topics.by_id.into_iter().map(|(_, all)| all.traffic(&topics.timeline, 1).windows).collect()
}

/// The traffic of a topic with two partitions.
fn traffic(history: &HistoryStore, number: usize) -> Option<Traffic> {
    history.state.topics.traffic_of(topic(number), 2)
}

#[tokio::test(start_paused = true)]
async fn a_window_in_which_ten_thousand_topics_are_idle_stores_a_few_bytes_and_counts_for_each() {
    let (_, volume) = fresh(0).await;
    let mut history = HistoryStore::open(volume.clone()).await;
    let len = async || volume.read(PLANNER_HISTORY).await.unwrap().len();
    observe(&mut history, 0, &Vec::from_iter(0..10_000), &[10]).await;
    let before = len().await;
    history.add(Record::Window(window(1), Vec::new()));
    history.store().await;
    assert!(len().await - before < 50);
    assert_eq!(windows(&HistoryStore::open(volume.clone()).await), vec![2; 10_000]);
}

#[tokio::test(start_paused = true)]
async fn every_stored_window_survives_a_power_cut() {
    for seed in 0..50 {
        let (disk, volume) = fresh(seed).await;
        for run in 0..3 {
            let mut history = HistoryStore::open(volume.clone()).await;
            assert_eq!(windows(&history).iter().sum::<u64>(), 2 * 4 * run);
            for number in 0..4 {
                observe(&mut history, 4 * run + number, &[1, 2], &[10, 30]).await;
            }
            disk.cut_power();
        }
        let traffic = traffic(&HistoryStore::open(volume).await, 2).unwrap();
        assert_eq!((traffic.bytes, traffic.skew()), (12 * 40, Some(1.5)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_leaves_nothing_in_the_file() {
    let (_, volume) = fresh(0).await;
    let mut history = HistoryStore::open(volume.clone()).await;
    let is_in_the_file = async |number| {
        volume.read(PLANNER_HISTORY).await.unwrap().windows(16).any(|id| id == topic(number).0)
    };
    observe(&mut history, 0, &[1, 2], &[10]).await;
    observe(&mut history, 1, &[1, 2], &[10]).await;
    assert!(is_in_the_file(2).await);
    observe(&mut history, 2, &[1, 3], &[10]).await;
    assert!(is_in_the_file(1).await && !is_in_the_file(2).await);
    assert_eq!(windows(&HistoryStore::open(volume.clone()).await), [3, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_flip_of_any_byte_costs_the_history_or_nothing_and_never_gives_wrong_figures() {
    for at in 0.. {
        let (_, volume) = fresh(at).await;
        let mut history = HistoryStore::open(volume.clone()).await;
        observe(&mut history, 0, &[1], &[10, 30]).await;
        observe(&mut history, 1, &[1], &[10, 30]).await;
        let Some(byte) = volume.read(PLANNER_HISTORY).await.unwrap().get(at as usize).copied()
        else {
            return assert!(at > 80);
        };
        let file = volume.open(PLANNER_HISTORY, Mode::BUFFERED).await.unwrap();
        file.write(at, vec![vec![byte ^ 4].into()]).await.unwrap();

        let mut reopened = HistoryStore::open(volume.clone()).await;
        let found = traffic(&reopened, 1);
        assert!(found.is_none() || found == traffic(&history, 1));
        observe(&mut reopened, 2, &[1], &[10, 30]).await;
        assert_eq!(windows(&HistoryStore::open(volume).await), windows(&reopened));
    }
}

/// The sizes that `docs/partition-planning.md` states. Every partition takes 1 MB/s.
#[tokio::test(start_paused = true)]
async fn ten_thousand_partitions_stay_within_the_stated_size() {
    for (topics, most) in [(100, 8_000_000), (10_000, 20_000_000)] {
        let (_, volume) = fresh(0).await;
        let mut history = HistoryStore::open(volume.clone()).await;
        let ids = Vec::from_iter(0..topics);
        let bytes = vec![6 * HOUR_MS * 1000; 10_000 / topics];
        let mut largest = 0;
        let mut len = 0;
        // A full history is first put in the file, so that it then grows as far as it ever can.
        for number in 0.. {
            history.log.take_if(|_| number == 28);
            observe(&mut history, number, &ids, &bytes).await;
            let now = volume.open(PLANNER_HISTORY, Mode::BUFFERED).await.unwrap().opened_len();
            if number > 28 && now < len {
                break;
            }
            largest = largest.max(now);
            len = now;
            assert!(largest <= most, "{largest} bytes for {topics} topics");
        }
        assert!(largest > most / 2, "{largest} bytes for {topics} topics");
        assert_eq!(windows(&history), vec![28; topics]);
    }
}
