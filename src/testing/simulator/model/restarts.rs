//! The course of one seed: several runs that each end in a stop, a kill or a power cut, and a last
//! one in which everything is checked. Some seeds go on to damage a file, or to roll the disk back.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::clients::Client;
use super::damage::is_torn_header;
use super::faults::FaultMode;
use super::topic::{MOST_PARTITIONS, Topic};
use super::{Verdict, World, ensure, one_in, pause, pick, text};
use crate::base::Offset;
use crate::base::clock::{Clock, SimulatedClock};
use crate::disk::SyncPoint;
use crate::kafka::format::{batch, names};
use crate::kafka::protocol::messages::GROUP;
use crate::storage::layout;
use crate::testing::simulator::{Machine, Node, requests};
use crate::tools::repair::Verification;

const RUNS: usize = 5;
const SETTINGS: &[(&str, &str)] = &[
    ("sapwood.journal.bytes", "1048576"),
    ("log.retention.check.interval.ms", "200"),
    ("log.cleaner.backoff.ms", "200"),
    ("offsets.retention.check.interval.ms", "700"),
    // A batch that is sent again after the clock has leapt back must not be refused for its
    // timestamp.
    ("log.message.timestamp.after.max.ms", "9223372036854775807"),
    ("offsets.topic.num.partitions", "2"),
    ("offsets.topic.segment.bytes", "1024"),
    ("transaction.state.log.num.partitions", "2"),
    ("transaction.state.log.segment.bytes", "2048"),
];

/// The options for a set of seeds.
#[derive(Clone, Copy)]
pub struct SeedOptions<'a> {
    /// The syncs soon after which the broker tends to be killed.
    pub crash_points: &'a [SyncPoint],
    /// A sync that the disk leaves out, to show that the model notices.
    pub skipped: Option<SyncPoint>,
}

/// Simulates one seed, and returns the fingerprint of the disk at its end.
pub async fn simulate(seed: u64, options: SeedOptions<'_>) -> Verdict<u64> {
    let world = World::new(seed);
    world.machine.disk.skip(options.skipped);
    let usual_faults = FaultMode::random();
    let snapshot_after = fastrand::usize(..4 * RUNS);
    let mut snapshot = None;
    for run in 0..RUNS {
        world.faults.set(if one_in(4) { FaultMode::None } else { usual_faults });
        let verdict = world.run_until_crash(options.crash_points).await;
        verdict.map_err(|why| format!("in run {run}, {:?}: {why}", world.faults.get()))?;
        world.clear_faults();
        if !one_in(3) {
            world.machine.disk.cut_power();
        }
        if one_in(20) {
            world.leap_the_clock();
        }
        if run == snapshot_after {
            snapshot = Some(world.take_snapshot().await?);
        }
        if one_in(4) {
            world.check_stored().await.map_err(|why| format!("after run {run}: {why}"))?;
        }
    }
    world.machine.until_killed(world.last_run()).await.map_err(|why| format!("at last: {why}"))?;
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
        machine.limits.memory_bytes = pick(&[256 << 10, 8 << 20]);
        machine.limits.shard_descriptors = pick(&[8, 64]);
        Self {
            machine,
            topics: [
                Topic::new("kept", &["delete"]),
                Topic::new("compacted", &["compact"]),
                Topic::new("mixed", &["compact,delete", "delete"]),
            ],
            has_transactions: fastrand::bool(),
            transactions: Default::default(),
            faults: FaultMode::None.into(),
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

    /// Runs the broker once. The run ends at any moment, during start-up too, and most often just
    /// after one of the `crash_points`.
    async fn run_until_crash(&self, crash_points: &[SyncPoint]) -> Verdict {
        let end = async {
            let at_a_sync = async {
                let sync = pick(crash_points);
                for _ in 0..fastrand::u8(1..4) {
                    self.machine.disk.reached(sync).await;
                }
                pause(pick(&[2, 6, 40, 400])).await;
            };
            tokio::select! {
                biased;
                () = at_a_sync => {}
                () = pause(pick(&[300, 1500, 1500])) => {}
            }
        };
        let run = async {
            let faults = self.faults.get();
            let may_fill = self.has_booted.get();
            let awaits_resumption = faults == FaultMode::DiskFull && one_in(4);
            let injecting = async {
                tokio::join!(biased; self.inject_disk_faults(may_fill), self.maybe_jump_the_clock());
                if awaits_resumption { self.check_resumption().await } else { pending().await }
            };
            tokio::select! {
                biased;
                verdict = injecting => verdict,
                verdict = self.boot_and_work() => verdict,
                () = end, if !awaits_resumption => Ok(()),
            }
        };
        self.machine.until_killed(run).await
    }

    async fn boot_and_work(&self) -> Verdict {
        let may_fail = self.faults.get().excuses_anything();
        let node = match self.boot().await? {
            Ok(node) => node,
            Err(why) => return ensure(may_fail, format_args!("start-up failed: {why}")),
        };
        let administering =
            try_join_all(self.topics.iter().map(|topic| topic.administer(self, &node)));
        let stopping = async {
            if one_in(6) && self.faults.get() != FaultMode::DiskFull {
                pause(1000).await
            } else {
                pending().await
            }
        };
        tokio::select! {
            biased;
            verdict = async { tokio::try_join!(biased; administering, self.work(&node)) } => verdict.map(drop),
            () = bring_to_rest(&node), if one_in(2) => Ok(()),
            () = stopping => {
                let closed = node.shard_set.close().await.map_err(text);
                if may_fail { Ok(()) } else { closed }
            }
        }
    }

    /// Runs every partition's clients, for ever.
    pub async fn work(&self, node: &Node) -> Verdict {
        let serving =
            try_join_all(self.topics.iter().flat_map(|topic| {
                (0..MOST_PARTITIONS).map(|index| topic.serve(self, node, index))
            }));
        let transacting = async {
            if self.has_transactions { self.run_transactions(node).await } else { Ok(()) }
        };
        tokio::try_join!(biased; serving, transacting).map(drop)
    }

    /// Starts the broker, and checks what it has recovered. The inner error is its refusal to
    /// start.
    pub async fn boot(&self) -> Verdict<Result<Node, String>> {
        let node = match self.machine.boot(fastrand::usize(1..4)).await {
            Ok(node) => node,
            refusal => return Ok(refusal),
        };
        self.may_leap.set(true);
        self.highest_leader_epoch.update(|epoch| epoch.max(node.catalog().leader_epoch));
        self.has_booted.update(|had| had || !self.faults.get().excuses_anything());
        if self.faults.get().is_none() {
            let counted = node.shard_set.stats.iter().map(|(stats, _)| stats.bytes_set_aside.get());
            self.set_aside_bytes.update(|bytes| bytes + counted.sum::<u64>());
        }
        self.topics.iter().try_for_each(|topic| topic.check_recovery(&node))?;
        let found = node.call(&requests::find_coordinator(GROUP, "g")).await;
        self.has_worked("FindCoordinator", found.coordinators[0].error)?;
        self.for_each_partition(&node, async |client| {
            let Some(bounds) = client.bounds().await? else { return Ok(()) };
            if client.partition.log.borrow().declared_lost.is_empty() {
                client.partition.log.borrow_mut().note_recovery(bounds.end)?;
            }
            client.partition.is_recovered.set(true);
            if one_in(3) { client.check_all().await } else { Ok(()) }
        })
        .await?;
        Ok(Ok(node))
    }

    pub async fn for_each_partition(
        &self,
        node: &Node,
        check: impl AsyncFn(Client<'_>) -> Verdict,
    ) -> Verdict {
        let partitions = self.partitions();
        let checks = partitions.iter().map(async |partition| {
            let verdict = check(Client { world: self, node, partition }).await;
            verdict.map_err(|why| format!("{}-{}: {why}", partition.topic_name, partition.index))
        });
        try_join_all(checks).await.map(drop)
    }

    /// Checks that a crash has left nothing that `verify` takes for damage, and has not taken back
    /// what was set aside.
    pub async fn check_stored(&self) -> Verdict {
        let volume = &self.machine.volume;
        if !volume.exists(layout::FORMAT).await.map_err(text)? {
            return Ok(());
        }
        let mut damage = Verification::run(volume, &()).await.map_err(text)?.report.damage;
        // An index that could not be read is rebuilt, and its new checksum may not be on record
        // yet.
        damage.retain(|found| {
            !self.has_had_io_errors.get() || !found.path.to_string_lossy().ends_with(names::INDEX)
        });
        damage.retain(|found| !is_torn_header(found));
        ensure(damage.is_empty(), format_args!("verify found {damage:?}"))?;
        let aside = volume.list(".sapwood/aside").await.unwrap_or_default();
        let kept: u64 = aside.iter().filter_map(|entry| entry.len).sum();
        ensure(kept >= self.set_aside_bytes.get(), "bytes that were cut are not aside")
    }

    /// Runs the broker without faults, reads everything back, stops it cleanly and checks its
    /// files.
    async fn last_run(&self) -> Verdict {
        let node = self.boot().await??;
        let must_converge = one_in(3) && !self.has_leapt.get();
        if must_converge {
            let settings = [
                ("cleanup.policy", "compact"),
                ("max.compaction.lag.ms", "1"),
                ("file.delete.delay.ms", "0"),
            ];
            let compacted = self.topics[1..].iter();
            try_join_all(compacted.map(|topic| topic.configure(self, &node, &settings))).await?;
            // Long enough for the expiry clock to pass the segments' dates, and then the
            // tombstones'.
            sleep(Duration::from_millis(5000 + 2 * self.clock_error_ms())).await;
            self.for_each_partition(&node, async |client| {
                let found = client.read_all().await?;
                let is_done = found == Some(client.partition.log.borrow().live_records());
                let is_compacted = client.partition.topic_name != self.topics[0].name;
                ensure(is_done || !is_compacted, "compaction did not finish")
            })
            .await?;
        }
        let settings =
            [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("file.delete.delay.ms", "0")];
        try_join_all(self.topics.iter().map(|topic| topic.configure(self, &node, &settings)))
            .await?;
        sleep(Duration::from_millis(1500)).await;
        self.for_each_partition(&node, async |client| client.check_all().await).await?;
        self.check_transactions(&node).await?;
        let catalog = node.catalog();
        let mut partitions = catalog.topics().flat_map(|topic| &topic.partitions);
        let has_failed = partitions.any(|partition| partition.status.has_fault());
        ensure(!has_failed, "a partition has failed")?;
        node.shard_set.close().await.map_err(text)?;

        let mut dirs = self.machine.volume.list("").await.map_err(text)?;
        dirs.retain(|entry| entry.name != layout::STATE_DIR);
        let expected = catalog.stored_partitions().count();
        ensure(dirs.len() == expected, "a deleted topic's directory is left")?;
        for topic in &self.topics {
            let count = topic.partitions.borrow().len();
            try_join_all((0..count).map(|index| self.check_files(topic, index))).await?;
        }
        self.check_stored().await
    }

    /// Checks that, after a clean stop, the files hold whole batches and every index entry that
    /// Kafka would make.
    async fn check_files(&self, topic: &Topic, index: usize) -> Verdict {
        let volume = &self.machine.volume;
        let dir = names::partition_dir(topic.name, index as i32);
        let entries = volume.list(&dir).await.map_err(text)?;
        let logs = entries.iter().filter_map(|entry| names::segment_base(&entry.name, names::LOG));
        let bases = Vec::from_iter(logs);
        let files = entries.iter().filter(|entry| !entry.name.ends_with(names::GAPS)).count();
        let is_complete = files == 3 * bases.len() + 2;
        ensure(is_complete, format_args!("{dir} has a file too many or too few: {entries:?}"))?;
        for base in bases {
            let read = async |extension| {
                volume.read(&format!("{dir}/{}", names::segment_file(base, extension))).await
            };
            let log = read(names::LOG).await.map_err(text)?;
            let index = read(names::INDEX).await.map_err(text)?;
            let (expected, len) = index_of(&log, base, topic.index_interval);
            let is_sound = len == log.len() && index == expected;
            ensure(is_sound, format_args!("segment {base} of {dir} is not Kafka's"))?;
        }
        Ok(())
    }

    /// The sum of the clock's small jumps, in both directions. It is meaningless once the clock has
    /// leapt.
    pub fn clock_error_ms(&self) -> u64 {
        let lost_ms = self.age_ms() - self.machine.clock.now().since(SimulatedClock::START);
        (self.gained_ms.get() + lost_ms) as u64
    }
}

/// Again and again brings to rest whichever partitions have a pause in their appends. No run lasts
/// long enough for that to happen by itself.
async fn bring_to_rest(node: &Node) {
    loop {
        pause(200).await;
        for shard in 0..node.connections.len() {
            node.shard_set.inboxes.ask(shard, async |shard| shard.store.hasten_rest().await).await;
        }
    }
}

/// Returns the offset index that Kafka would make for `log`, and the length of its whole batches.
fn index_of(log: &[u8], base: Offset, interval: usize) -> (Vec<u8>, usize) {
    let mut entries = Vec::new();
    let mut at = 0;
    let mut last = 0;
    for (header, bytes) in batch::split(log) {
        if at - last > interval {
            entries.extend([(header.last_offset() - base) as u32, at as u32].map(u32::to_be_bytes));
            last = at;
        }
        at += bytes.len();
    }
    (entries.concat(), at)
}
