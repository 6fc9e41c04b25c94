//! A machine that can be booted, and have its power cut, again and again.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::task::LocalSet;

use super::*;
use crate::base::expiry::{ClockReading, ExpiryClock, ExpiryState};
use crate::base::memory::Memory;
use crate::base::worker::Worker;
use crate::base::{PartitionId, Uuid};
use crate::disk::{Mode, Simulated, SpacePriority, Volume};
use crate::kafka::format::epochs::LeaderEpochs;
use crate::storage::layout::{self, Run};
use crate::storage::offline::repair::{RepairPlan, VerifyReport};
use crate::storage::*;

const TOPIC: Uuid = Uuid([7; 16]);

/// What outlasts a crash: the disk, the clock, and the settings of the next start.
#[derive(Clone)]
pub struct Machine {
    pub disk: Simulated,
    pub volume: Volume,
    pub clock: Rc<SimulatedClock>,
    /// The settings of partitions 0, 1 and so on, of the topic `t`.
    pub configs: Vec<Arc<LogConfig>>,
    pub memory_bytes: usize,
    pub journal_bytes: u64,
    pub descriptors: usize,
    pub producer_expiry_ms: i64,
    pub cleaner_backoff: Option<Duration>,
    /// A partition that the catalog lists as deleted.
    pub deleted: Option<i32>,
    pub epochs: LeaderEpochs,
    pub expiry: ExpiryState,
}

/// The storage of one start of a [`Machine`], with a store for each shard.
pub struct Node {
    stores: Vec<Rc<Store>>,
    pub specs: Vec<PartitionSpec>,
    pub envs: Vec<StoreEnv>,
}

impl Machine {
    pub fn new(seed: u64, configs: impl IntoIterator<Item = LogConfig>) -> Self {
        let disk = Simulated::new(seed);
        Self {
            volume: Volume::new(Rc::new(disk.clone()), Path::new(Simulated::ROOT)),
            disk,
            clock: Rc::new(SimulatedClock::new()),
            configs: configs.into_iter().map(Arc::new).collect(),
            memory_bytes: 8 << 20,
            journal_bytes: 1 << 20,
            descriptors: 64,
            producer_expiry_ms: 86_400_000,
            cleaner_backoff: Some(CHECK_INTERVAL),
            deleted: None,
            epochs: LeaderEpochs::default(),
            expiry: ExpiryState::default(),
        }
    }

    /// A machine with one partition, which has these topic settings.
    pub fn with(settings: &[(&str, &str)]) -> Self {
        Self::new(1, [LogConfig::with(settings)])
    }

    /// Runs `work`, and then kills every task that it started.
    pub async fn until_killed<T>(&self, work: impl Future<Output = T>) -> T {
        LocalSet::new().run_until(work).await
    }

    /// Boots one shard, runs `work`, and cuts the power.
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&Node) -> T) -> T {
        let result = self.until_killed(async { work(&self.boot(1).await.unwrap()).await }).await;
        self.disk.cut_power();
        result
    }

    /// Like [`Self::run`], with a clean stop before the power is cut.
    pub async fn run_and_stop<T>(&self, work: impl AsyncFnOnce(&Node) -> T) -> T {
        self.run(async |node| (work(node).await, node.close().await)).await.0
    }

    /// Boots, and returns the batches of partition 0.
    pub async fn read_log(&self) -> Vec<u8> {
        self.run(async |node| node.log().await).await
    }

    /// Takes the steps of the daemon's start, with the shards taking turns.
    pub async fn boot(&self, shards: usize) -> Result<Node, StorageError> {
        if !layout::is_formatted(&self.volume).await? {
            layout::format(&self.volume).await?;
            layout::mark_formatted(&self.volume).await?;
        }
        let specs = self.specs();
        let envs: Vec<_> = (0..shards).map(|_| self.env()).collect();

        let last = Run::last(&self.volume).await?;
        let mut assigned: Vec<Vec<_>> = envs.iter().map(|_| Vec::new()).collect();
        for shard in 0..last.shards {
            let spec_of = |id: PartitionId| specs.get(id.index as usize).cloned();
            for partition in recover_shard(&envs[0], last, shard, spec_of).await? {
                assigned[partition.id().index as usize % shards].push(partition);
            }
        }
        let run = last.next(shards);
        let mut opened = Vec::new();
        for (shard, (env, partitions)) in envs.iter().zip(assigned).enumerate() {
            opened.push(Store::open(env.clone(), run, shard, !shard as u64, partitions).await?);
        }
        run.begin(&self.volume).await?;
        let stores: Vec<_> = opened.into_iter().map(|store| store.start()).collect();
        for spec in specs.iter().filter(|spec| !spec.is_deleted) {
            stores[spec.id.index as usize % shards].add(spec.clone());
        }
        Ok(Node { stores, specs, envs })
    }

    pub fn specs(&self) -> Vec<PartitionSpec> {
        let spec = |(index, config): (i32, &Arc<LogConfig>)| PartitionSpec {
            id: PartitionId { topic: TOPIC, index },
            topic_name: "t".into(),
            epochs: self.epochs.clone(),
            config: config.clone(),
            stats: Arc::default(),
            status: Arc::default(),
            space_priority: SpacePriority::Ordinary,
            is_deleted: self.deleted == Some(index),
        };
        (0..).zip(&self.configs).map(spec).collect()
    }

    /// The same machine, with its data in the new directory `dir`.
    pub async fn at(&self, dir: &str) -> Self {
        self.volume.create_dir(dir).await.unwrap();
        Self { volume: self.volume.within(dir), ..self.clone() }
    }

    fn env(&self) -> StoreEnv {
        StoreEnv {
            volume: self.volume.clone(),
            clock: self.clock.clone(),
            expiry: Arc::new(ExpiryClock::new(self.expiry, ClockReading::of(&*self.clock))),
            memory: Memory::new(self.memory_bytes),
            stats: Arc::default(),
            journal_bytes: self.journal_bytes,
            descriptors: self.descriptors,
            producer_expiry_ms: self.producer_expiry_ms,
            producer_limit: Arc::default(),
            former_producers: Arc::default(),
            retention_check_interval: CHECK_INTERVAL,
            cleaner_backoff: self.cleaner_backoff,
            worker: Worker::default(),
        }
    }

    /// The paths of a partition's files with this extension, in order.
    pub async fn files(&self, partition: usize, extension: &str) -> Vec<String> {
        let entries = self.volume.list(&format!("t-{partition}")).await.unwrap().into_iter();
        let segments = entries.filter(|file| names::segment_base(&file.name, extension).is_some());
        segments.map(|entry| format!("t-{partition}/{}", entry.name)).collect()
    }

    /// Whether any file under `dir` has `text` in it.
    pub async fn holds(&self, dir: &str, text: &[u8]) -> bool {
        for entry in self.volume.list(dir).await.unwrap() {
            let path = Path::new(dir).join(entry.name).into_os_string().into_string().unwrap();
            let has_text = |file: Bytes| file.windows(text.len()).any(|bytes| bytes == text);
            let found = match entry.len {
                Some(_) => self.volume.read(&path).await.is_ok_and(has_text),
                None => Box::pin(self.holds(&path, text)).await,
            };
            if found {
                return true;
            }
        }
        false
    }

    /// The contents of the files that [`Self::files`] lists for partition 0.
    pub async fn contents(&self, extension: &str) -> Vec<Bytes> {
        let paths = self.files(0, extension).await;
        try_join_all(paths.iter().map(|path| self.volume.read(path))).await.unwrap()
    }

    pub async fn verify(&self) -> (RepairPlan, VerifyReport) {
        let specs = self.specs().into_iter().map(|spec| (spec.id, spec)).collect();
        let mut report = VerifyReport::default();
        (RepairPlan::verify(&self.volume, &specs, &mut report, &()).await.unwrap(), report)
    }

    /// Verifies and repairs the logs, and returns what verifying found.
    pub async fn repair(&self) -> VerifyReport {
        let (plan, report) = self.verify().await;
        plan.apply(&self.volume, self.clock.now(), &()).await.unwrap();
        report
    }

    pub async fn lose_checkpoint(&self) {
        self.volume.remove(&Run::last(&self.volume).await.unwrap().checkpoint(0)).await.unwrap();
    }

    /// Durably writes `bytes` at position `at` of a file.
    pub async fn overwrite(&self, path: &str, at: usize, bytes: Vec<u8>) {
        let file = self.volume.open(path, Mode::BUFFERED.or_create()).await.unwrap();
        file.write_durably(at as u64, vec![bytes.into()], SyncPoint::Probe).await.unwrap();
    }

    pub async fn flip_bit(&self, path: &str, bit: usize) {
        let file = self.volume.open(path, Mode::BUFFERED).await.unwrap();
        let at = bit as u64 / 8;
        let byte = file.read(at..at + 1).await.unwrap()[0] ^ 1 << (bit % 8);
        file.write_durably(at, vec![vec![byte].into()], SyncPoint::Probe).await.unwrap();
    }
}

impl Node {
    pub fn store(&self, partition: usize) -> &Rc<Store> {
        &self.stores[partition % self.stores.len()]
    }

    pub fn partition(&self, index: usize) -> Rc<Partition> {
        self.store(index).partition(self.specs[index].id).unwrap()
    }

    pub fn bounds(&self, index: usize) -> Bounds {
        self.partition(index).bounds().unwrap()
    }

    pub fn now(&self) -> Timestamp {
        self.envs[0].clock.now()
    }

    pub fn configure(&self, index: usize, config: LogConfig) {
        self.store(index)
            .add(PartitionSpec { config: Arc::new(config), ..self.specs[index].clone() });
    }

    pub async fn delete_before(&self, index: usize, offset: Offset) -> Offset {
        self.store(index).retention.delete_before(&self.partition(index), offset).await.unwrap()
    }

    pub async fn compact_now(&self, index: usize) {
        self.store(index).compactor.compact_now(&self.partition(index)).await;
    }

    pub async fn remove(&self, index: usize) {
        self.store(index).remove(vec![self.specs[index].clone()]).await.unwrap();
    }

    /// Starts the append at once, and returns a future for its outcome.
    pub fn append(
        &self,
        partition: usize,
        batch: Batch,
    ) -> impl Future<Output = AppendOutcome> + use<> {
        let (request, outcomes) = AppendRequest::new(vec![(self.specs[partition].id, batch)]);
        self.store(partition).appender.append(request);
        async { outcomes.await.next().unwrap() }
    }

    pub async fn read(
        &self,
        index: usize,
        from: Offset,
        bytes: usize,
    ) -> Result<Fetched, ReadError> {
        let limit = ReadLimit { bytes, at_least_one: true };
        self.store(index).reader.read(&self.partition(index), from, limit).await
    }

    pub async fn read_committed(&self, index: usize, from: Offset) -> Fetched {
        let limit = ReadLimit { bytes: 1 << 20, at_least_one: true };
        self.store(index).reader.read_committed(&self.partition(index), from, limit).await.unwrap()
    }

    /// Reads a partition from its start to its high watermark. Also checks that its published
    /// status has those bounds.
    pub async fn read_all(&self, partition: usize) -> Result<Vec<u8>, ReadError> {
        let Bounds { start, high_watermark, .. } = self.partition(partition).bounds()?;
        let published = self.specs[partition].status.bounds();
        assert_eq!((published.start, published.high_watermark), (start, high_watermark));
        let mut next = start;
        let mut all = Vec::new();
        while next < self.partition(partition).bounds()?.high_watermark {
            let fetched = self.read(partition, next, 100_000).await?;
            all.extend(fetched.pieces.concat());
            next = fetched.next;
        }
        Ok(all)
    }

    /// The batches of partition 0, which must all be readable.
    pub async fn log(&self) -> Vec<u8> {
        self.read_all(0).await.unwrap()
    }

    pub async fn find_time(&self, index: usize, time: Timestamp) -> Option<(Timestamp, Offset)> {
        let Store { reader, codecs, .. } = &**self.store(index);
        let search = TimeSearch { reader, partition: &self.partition(index), codecs };
        search.first_from(time).await.unwrap()
    }

    pub async fn close(&self) {
        for store in &self.stores {
            store.close().await.unwrap();
        }
    }
}

/// Appends `count` batches to partition 0, one at a time. Returns the bytes that they should add to
/// its log.
pub async fn fill(node: &Node, count: usize, bytes: usize) -> Vec<u8> {
    let mut log = Vec::new();
    for number in 0..count {
        let batch = batch(number as u8, bytes);
        let appended = node.append(0, batch.clone()).await.unwrap();
        log.extend(stored(&batch, appended.base_offset));
    }
    log
}

/// Appends one [`keyed`] batch to partition 0.
pub async fn write(node: &Node, entries: &str) {
    node.append(0, keyed(entries, node.now(), Codec::None, Producer::NONE)).await.unwrap();
}
