//! A timeline against a list of every append's time.

use proptest::prelude::*;

use super::*;

const START: Timestamp = Timestamp(1_800_000_000_000);
const DAY_MS: i64 = 86_400_000;

#[derive(Clone, Debug)]
enum Step {
    /// This many appends of one record, each after this pause.
    Appends(usize, i64),
    /// Sends the copy what it lacks.
    Record,
    /// Goes on from the copy, less this many records.
    Restart(usize),
    /// Retention takes this percentage of the log.
    Expire(usize),
    /// Compaction takes this many records from this percentage of the log on.
    Compact(usize, usize),
}

fn step() -> impl Strategy<Value = Step> {
    let pause = prop_oneof![0..20i64, 0..3000i64, 0..100_000i64];
    prop_oneof![
        6 => (1..150usize, pause).prop_map(|(count, pause)| Step::Appends(count, pause)),
        1 => (0..30 * DAY_MS).prop_map(|silence| Step::Appends(1, silence)),
        4 => Just(Step::Record),
        1 => (0..5usize).prop_map(Step::Restart),
        1 => (0..30usize).prop_map(Step::Expire),
        1 => (0..100usize, 1..200usize).prop_map(|(at, count)| Step::Compact(at, count)),
    ]
}

#[derive(Default)]
struct Model {
    timeline: Timeline,
    copy: Timeline,
    copied_below: Offset,
    /// By offset. `None` once the record has gone.
    times: Vec<Option<Timestamp>>,
    now: Timestamp,
}

impl Model {
    fn take(&mut self, step: Step) {
        let len = self.times.len();
        match step {
            Step::Appends(count, pause) => (0..count).for_each(|_| self.append(pause)),
            Step::Record => self.record(),
            Step::Restart(lost) => {
                self.record();
                let unsynced = self.times.iter().rev().take_while(|time| time.is_some()).count();
                self.times.truncate(len - lost.min(unsynced.saturating_sub(1)));
                self.copy.cut_at(self.end());
                (self.timeline, self.copied_below) = (self.copy.clone(), self.end());
                self.append(0);
            }
            Step::Expire(percent) => {
                let start = len * percent / 100;
                self.times[..start].fill(None);
                self.timeline.forget_before(Offset(start as i64));
                self.copy.forget_before(Offset(start as i64));
            }
            Step::Compact(percent, count) => {
                // The newest bucket is left as it is.
                let closed = self.timeline.older.end.0 as usize;
                let first = closed * percent / 100;
                self.times[first..closed.min(first + count)].fill(None);
                self.timeline.skip(&self.emptied());
                self.copied_below = Offset(0);
                self.record();
            }
        }
    }

    fn end(&self) -> Offset {
        Offset(self.times.len() as i64)
    }

    fn append(&mut self, pause: i64) {
        self.now.0 += pause;
        self.times.push(Some(self.now));
        self.timeline.add(Bucket::at(self.end(), self.now));
    }

    fn record(&mut self) {
        self.timeline.excerpt(self.copied_below).into_iter().for_each(|part| self.copy.apply(part));
        self.copied_below = self.timeline.end();
    }

    fn emptied(&self) -> Vec<Range<Offset>> {
        let mut at = Offset(0);
        let runs = self.times.chunk_by(|a, b| a.is_some() == b.is_some()).map(|run| {
            let start = at;
            at = at + run.len() as i64;
            (start..at, run[0])
        });
        runs.filter(|(_, time)| time.is_none()).map(|(offsets, _)| offsets).collect()
    }

    /// The first and last offset of each bucket are the worst, and the present is the worst moment.
    fn check(&self, timeline: &Timeline) {
        assert_eq!((timeline.end(), timeline.appended_at(self.end())), (self.end(), None));
        let edges = timeline.buckets().flat_map(|bucket| [bucket.end + -1, bucket.end]);
        for offset in edges.chain([Offset(0)]) {
            let Some(time) = self.times[offset.0 as usize..].iter().find_map(|time| *time) else {
                continue;
            };
            let error = timeline.appended_at(offset).unwrap().since(time).abs();
            assert!(error <= 500.max(self.now.since(time) / 24 + 1), "{error} ms at {offset}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_timeline_and_its_copy_stay_accurate_and_small(steps in prop::collection::vec(step(), 1..60)) {
        let mut model = Model { now: START, ..Model::default() };
        steps.into_iter().for_each(|step| model.take(step));
        model.record();
        // After thinning, every two buckets span a twelfth of their age. More gather until the next.
        let seconds = model.now.since(START) as f64 / 1000.0;
        let thinned = 26.0 + 2.0 * (seconds / 12.0).max(1.0).log(13.0 / 12.0);
        for timeline in [&model.timeline, &model.copy] {
            model.check(timeline);
            prop_assert!(timeline.buckets().count() as f64 <= 1.5 * thinned + 20.0);
        }
    }
}

#[test]
fn one_append_allocates_nothing_and_a_busy_year_about_two_kibibytes() {
    let (mut timeline, mut most) = (Timeline::default(), 0);
    timeline.add(Bucket::at(Offset(1), START));
    assert_eq!(timeline.older.bytes.capacity(), 0);

    // A thousand records a second. Those that will be old by the end come in fewer, wider steps.
    let (year, mut elapsed) = (365 * DAY_MS, 0);
    while elapsed < year {
        let first = Timestamp(START.0 + elapsed + 1);
        elapsed += 1000.max((year - elapsed) / 2000);
        timeline.add(Bucket { end: Offset(elapsed), first, last: Timestamp(START.0 + elapsed) });
        most = most.max(timeline.older.bytes.capacity());
    }
    assert!(most < 2560, "{most}");
    let last_ten_seconds = timeline.excerpt(timeline.end() + -10_000).unwrap();
    assert!(last_ten_seconds.buckets.len() < 70);
}

#[test]
fn after_the_clock_goes_back_new_records_go_by_it_and_no_older_one_is_younger() {
    let (mut timeline, mut copy) = (Timeline::default(), Timeline::default());
    let time = |seconds: i64| Timestamp(START.0 + 1000 * seconds);
    for (offset, seconds) in (0..).zip([0, 100, 200, 50, 60]) {
        timeline.add(Bucket::at(Offset(offset + 1), time(seconds)));
        copy.apply(timeline.excerpt(Offset(offset)).unwrap());
    }
    for timeline in [timeline, copy] {
        let found = [0, 1, 2, 3, 4].map(|offset| timeline.appended_at(Offset(offset)).unwrap());
        assert_eq!(found, [0, 50, 50, 50, 60].map(time));
    }
}
