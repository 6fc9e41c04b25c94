//! A seed's story: some lives that end in a stop, a kill or a power cut, and a last one in which
//! everything is checked.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::clients::Client;
use super::damage::is_torn_header;
use super::faults::Weather;
use super::topic::{MOST_PARTITIONS, Topic};
use super::{Verdict, World, ensure, one_in, pause, pick, text};
use crate::base::Offset;
use crate::base::clock::{Clock, SimulatedClock};
use crate::disk::SyncPoint;
use crate::kafka::format::{batch, names};
use crate::kafka::protocol::messages::coordinator::FindCoordinatorRequest;
use crate::storage::layout;
use crate::testing::simulator::{Machine, Node};
use crate::tools::repair::Examination;

const LIVES: usize = 5;
const SETTINGS: &[(&str, &str)] = &[
    ("sapwood.journal.bytes", "1048576"),
    ("log.retention.check.interval.ms", "200"),
    ("log.cleaner.backoff.ms", "200"),
    ("offsets.retention.check.interval.ms", "700"),
    // A batch is sent again after the clock has leapt back.
    ("log.message.timestamp.after.max.ms", "9223372036854775807"),
    ("offsets.topic.num.partitions", "2"),
    ("offsets.topic.segment.bytes", "1024"),
    ("transaction.state.log.num.partitions", "2"),
    ("transaction.state.log.segment.bytes", "2048"),
];

/// What a run of seeds is after.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    /// The syncs near which lives end.
    pub aims: &'a [SyncPoint],
    pub skipped: Option<SyncPoint>,
}

/// Gives the disk's fingerprint.
pub async fn simulate(seed: u64, Trial { aims, skipped }: Trial<'_>) -> Verdict<u64> {
    let world = World::new(seed);
    world.machine.disk.skip(skipped);
    let climate =
        pick(&[Weather::Calm, Weather::Calm, Weather::Full, Weather::Failing, Weather::Foul]);
    let (snapshot_after, mut snapshot) = (fastrand::usize(..4 * LIVES), None);
    for life in 0..LIVES {
        world.weather.set(if one_in(4) { Weather::Calm } else { climate });
        world
            .live(aims)
            .await
            .map_err(|why| format!("in life {life}, {:?}: {why}", world.weather.get()))?;
        world.clear_weather();
        if !one_in(3) {
            world.machine.disk.cut_power();
        }
        if one_in(20) {
            world.leap_the_clock();
        }
        if life == snapshot_after {
            snapshot = Some(world.take_snapshot().await?);
        }
        if one_in(4) {
            world.check_stored().await.map_err(|why| format!("after life {life}: {why}"))?;
        }
    }
    world.machine.until_killed(world.last_life()).await.map_err(|why| format!("at last: {why}"))?;
    if one_in(2) {
        world.damage_and_repair().await?;
    }
    if let Some(snapshot) = snapshot {
        world.roll_back(snapshot).await.map_err(|why| format!("after a rollback: {why}"))?;
    }
    Ok(world.machine.disk.fingerprint())
}

impl World {
    fn new(seed: u64) -> Self {
        let mut machine = Machine::new(seed, SETTINGS);
        machine.allowance.memory_each = pick(&[256 << 10, 8 << 20]);
        machine.allowance.descriptors_each = pick(&[8, 64]);
        Self {
            machine,
            topics: [
                Topic::new("kept", &["delete"]),
                Topic::new("compacted", &["compact"]),
                Topic::new("mixed", &["compact,delete", "delete"]),
            ],
            has_transactions: fastrand::bool(),
            transactions: Default::default(),
            weather: Weather::Calm.into(),
            has_had_io_errors: Cell::default(),
            has_booted: Cell::default(),
            is_heavy: one_in(3),
            began: Instant::now(),
            gained_ms: Cell::default(),
            has_leapt: Cell::default(),
            leaps_ahead: Cell::default(),
            may_leap: Cell::default(),
            highest_leader_epoch: Cell::default(),
            identities: Default::default(),
            producer_ids: Default::default(),
            set_aside_bytes: Cell::default(),
            serial: Cell::default(),
        }
    }

    /// It ends at any moment, during start-up too, and most often just after some sync.
    async fn live(&self, aims: &[SyncPoint]) -> Verdict {
        let end = async {
            let at_a_sync = async {
                let barrier = pick(aims);
                for _ in 0..fastrand::u8(1..4) {
                    self.machine.disk.reached(barrier).await;
                }
                pause(pick(&[2, 6, 40, 400])).await;
            };
            tokio::select! {
                biased;
                () = at_a_sync => {}
                () = pause(pick(&[300, 1500, 1500])) => {}
            }
        };
        let life = async {
            let (weather, may_fill) = (self.weather.get(), self.has_booted.get());
            let is_patient = weather == Weather::Full && one_in(4);
            let troubles = async {
                let jolting = async {
                    if one_in(4) {
                        self.jolt_the_clock().await
                    }
                };
                tokio::join!(biased; self.brew(may_fill), jolting);
                if is_patient { self.check_resumption().await } else { pending().await }
            };
            tokio::select! {
                biased;
                verdict = troubles => verdict,
                verdict = self.boot_and_work() => verdict,
                () = end, if !is_patient => Ok(()),
            }
        };
        self.machine.until_killed(life).await
    }

    async fn boot_and_work(&self) -> Verdict {
        let node = match self.boot().await? {
            Ok(node) => node,
            Err(why) => {
                return ensure(
                    self.weather.get().excuses_anything(),
                    format_args!("start-up failed: {why}"),
                );
            }
        };
        let administering = try_join_all(self.topics.iter().map(|it| it.administer(self, &node)));
        let stopping = async {
            if one_in(6) && self.weather.get() != Weather::Full {
                pause(1000).await
            } else {
                pending().await
            }
        };
        tokio::select! {
            biased;
            verdict = async { tokio::try_join!(biased; administering, self.work(&node)) } => verdict.map(drop),
            () = stopping => {
                let closed = node.fleet.close().await.map_err(text);
                if self.weather.get().excuses_anything() { Ok(()) } else { closed }
            }
        }
    }

    /// Runs every partition's clients, for ever.
    pub async fn work(&self, node: &Node) -> Verdict {
        let partitions =
            self.topics.iter().flat_map(|topic| (0..MOST_PARTITIONS).map(move |it| (topic, it)));
        let serving = try_join_all(partitions.map(|(topic, index)| topic.serve(self, node, index)));
        let transacting = async {
            if self.has_transactions { self.run_transactions(node).await } else { Ok(()) }
        };
        tokio::try_join!(biased; serving, transacting).map(drop)
    }

    /// The inner error is the broker's refusal to start.
    pub async fn boot(&self) -> Verdict<Result<Node, String>> {
        let node = match self.machine.boot(fastrand::usize(1..4)).await {
            Ok(node) => node,
            refusal => return Ok(refusal),
        };
        self.may_leap.set(true);
        self.highest_leader_epoch.update(|epoch| epoch.max(node.catalog().leader_epoch));
        self.has_booted.update(|had| had || !self.weather.get().excuses_anything());
        if self.weather.get().is_calm() {
            let counted = node.fleet.gauges.iter().map(|(stats, _)| stats.bytes_set_aside.get());
            self.set_aside_bytes.update(|bytes| bytes + counted.sum::<u64>());
        }
        self.topics.iter().try_for_each(|topic| topic.check_recovery(&node))?;
        let keys = vec!["g".into()];
        let found = node.call(&FindCoordinatorRequest { keys, ..Default::default() }).await;
        self.has_worked("FindCoordinator", found.coordinators[0].error)?;
        self.for_each_partition(&node, async |client| {
            let Some(bounds) = client.bounds().await? else { return Ok(()) };
            if client.partition.log.borrow().forfeited.is_empty() {
                client.partition.log.borrow_mut().note_recovery(bounds.end)?;
            }
            client.partition.is_recovered.set(true);
            if one_in(3) {
                client.check_commit().await.and(client.read_all().await.map(drop))
            } else {
                Ok(())
            }
        })
        .await?;
        Ok(Ok(node))
    }

    pub async fn for_each_partition(
        &self,
        node: &Node,
        check: impl AsyncFn(Client<'_>) -> Verdict,
    ) -> Verdict {
        let partitions: Vec<_> =
            self.topics.iter().flat_map(|it| it.partitions.borrow().clone()).collect();
        let checks = partitions.iter().map(async |partition| {
            let verdict = check(Client { world: self, node, partition }).await;
            verdict.map_err(|why| format!("{}-{}: {why}", partition.topic.0, partition.index))
        });
        try_join_all(checks).await.map(drop)
    }

    /// No crash leaves anything that `verify` takes for damage, or takes back what was kept aside.
    pub async fn check_stored(&self) -> Verdict {
        let volume = &self.machine.volume;
        if !volume.exists(layout::FORMAT).await.map_err(text)? {
            return Ok(());
        }
        let mut damage = Examination::of(volume, &()).await.map_err(text)?.report.damage;
        // An index that could not be read is rebuilt, and its new checksum may not be on record yet.
        damage.retain(|it| {
            !self.has_had_io_errors.get() || !it.path.to_string_lossy().ends_with(names::INDEX)
        });
        damage.retain(|it| !is_torn_header(it));
        ensure(damage.is_empty(), format_args!("verify found {damage:?}"))?;
        let aside = volume.list(".sapwood/aside").await.unwrap_or_default();
        let kept: u64 = aside.iter().filter_map(|entry| entry.len).sum();
        ensure(kept >= self.set_aside_bytes.get(), "bytes that were cut are not aside")
    }

    async fn last_life(&self) -> Verdict {
        let node = self.boot().await??;
        let must_converge = one_in(3) && !self.has_leapt.get();
        if must_converge {
            let settings = [
                ("cleanup.policy", "compact"),
                ("max.compaction.lag.ms", "1"),
                ("file.delete.delay.ms", "0"),
            ];
            try_join_all(self.topics[1..].iter().map(|it| it.configure(self, &node, &settings)))
                .await?;
            // Long enough for the expiry clock to pass the segments' dates, and then the tombstones'.
            sleep(Duration::from_millis(5000 + 2 * self.clock_error_ms())).await;
            self.for_each_partition(&node, async |client| {
                let (found, partition) = (client.read_all().await?, client.partition);
                let is_done = found == Some(partition.log.borrow().live_records());
                ensure(
                    is_done || partition.topic.0 == self.topics[0].name,
                    "compaction did not finish",
                )
            })
            .await?;
        }
        let settings =
            [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("file.delete.delay.ms", "0")];
        try_join_all(self.topics.iter().map(|it| it.configure(self, &node, &settings))).await?;
        sleep(Duration::from_millis(1500)).await;
        self.for_each_partition(&node, async |it| {
            it.check_commit().await.and(it.read_all().await.map(drop))
        })
        .await?;
        self.check_transactions(&node).await?;
        let catalog = node.catalog();
        let is_fenced =
            catalog.topics().flat_map(|it| &it.partitions).any(|it| it.stats.offline.get() > 0);
        ensure(!is_fenced, "a partition is fenced")?;
        node.fleet.close().await.map_err(text)?;

        let mut dirs = self.machine.volume.list("").await.map_err(text)?;
        dirs.retain(|entry| entry.name != layout::STATE_DIR);
        ensure(dirs.len() == catalog.stored().count(), "a deleted topic's directory is left")?;
        for topic in &self.topics {
            let count = topic.partitions.borrow().len();
            try_join_all((0..count).map(|index| self.check_files(topic, index))).await?;
        }
        self.check_stored().await
    }

    /// After a clean stop, the files are whole batches, with every index entry that Kafka makes.
    async fn check_files(&self, topic: &Topic, index: usize) -> Verdict {
        let (volume, dir) = (&self.machine.volume, names::partition_dir(topic.name, index as i32));
        let entries = volume.list(&dir).await.map_err(text)?;
        let bases: Vec<_> =
            entries.iter().filter_map(|it| names::segment_base(&it.name, names::LOG)).collect();
        let files = entries.iter().filter(|entry| !entry.name.ends_with(names::GAPS)).count();
        ensure(
            files == 3 * bases.len() + 2,
            format_args!("{dir} has a file too many or too few: {entries:?}"),
        )?;
        for base in bases {
            let read = async |extension| {
                volume.read(&format!("{dir}/{}", names::segment_file(base, extension))).await
            };
            let (log, index) =
                (read(names::LOG).await.map_err(text)?, read(names::INDEX).await.map_err(text)?);
            let (expected, len) = index_of(&log, base, topic.index_interval);
            ensure(
                len == log.len() && index == expected,
                format_args!("segment {base} of {dir} is not Kafka's"),
            )?;
        }
        Ok(())
    }

    /// The sum of the clock's jumps, in both directions. It must not have leapt.
    pub fn clock_error_ms(&self) -> u64 {
        let lost_ms = self.age_ms() - self.machine.clock.now().since(SimulatedClock::START);
        (self.gained_ms.get() + lost_ms) as u64
    }
}

/// Also gives the length of the whole batches.
fn index_of(log: &[u8], base: Offset, interval: usize) -> (Vec<u8>, usize) {
    let (mut entries, mut at, mut last) = (Vec::new(), 0, 0);
    for (header, bytes) in batch::split(log) {
        if at - last > interval {
            entries.extend([(header.last_offset() - base) as u32, at as u32].map(u32::to_be_bytes));
            last = at;
        }
        at += bytes.len();
    }
    (entries.concat(), at)
}
