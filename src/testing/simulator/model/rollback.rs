//! Rolling the data directory back to a snapshot, with nothing in it to show that. No producer id
//! or leader epoch of the runs that were undone may be answer out again.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;

use super::{Verdict, World, ensure, text};
use crate::base::{Offset, PartitionId};
use crate::disk::SyncPoint;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::testing::simulator::{Node, requests};

pub struct VolumeSnapshot {
    /// Each path with its contents. A directory has none, and comes before what is in it.
    entries: Vec<(String, Option<Bytes>)>,
    /// How far each partition had been acknowledged.
    promised: Vec<(PartitionId, Offset)>,
}

impl World {
    pub async fn take_snapshot(&self) -> Verdict<VolumeSnapshot> {
        let volume = &self.machine.volume;
        let mut entries = Vec::new();
        let mut dirs = vec![String::new()];
        while let Some(dir) = dirs.pop() {
            for entry in volume.list_if_exists(&dir).await.map_err(text)? {
                let path = format!("{dir}/{}", entry.name).trim_start_matches('/').to_owned();
                if entry.len.is_some() {
                    entries.push((path.clone(), Some(volume.read(&path).await.map_err(text)?)));
                } else {
                    entries.push((path.clone(), None));
                    dirs.push(path);
                }
            }
        }
        let promised = self.partitions().into_iter().map(|partition| {
            let id = PartitionId { topic: partition.topic_id, index: partition.index };
            (id, partition.log.borrow().promised)
        });
        Ok(VolumeSnapshot { entries, promised: promised.collect() })
    }

    pub async fn roll_back(&self, VolumeSnapshot { entries, promised }: VolumeSnapshot) -> Verdict {
        let volume = &self.machine.volume;
        for entry in volume.list("").await.map_err(text)? {
            volume.remove_dir(&entry.name).await.map_err(text)?;
        }
        for (path, contents) in entries {
            match contents {
                Some(contents) => {
                    volume.write(&path, contents).await.map_err(text)?.sync(SyncPoint::Probe).await
                }
                None => volume.create_dir(&path).await,
            }
            .map_err(text)?;
            volume.sync_parent(&path, SyncPoint::Probe).await.map_err(text)?;
        }
        // Simulated starts do not wait for their epoch to pass, and the clock may have gone back.
        let is_clock_sound = !self.has_leapt.get();
        if is_clock_sound {
            sleep(Duration::from_millis(10_000 + self.clock_error_ms())).await;
        }
        let run = async {
            let node = self.machine.boot(fastrand::usize(1..4)).await?;
            self.check_new_producer_ids(&node).await?;
            for (id, promised) in promised.into_iter().filter(|_| is_clock_sound) {
                self.check_new_epoch(&node, id, promised).await?;
            }
            Ok(())
        };
        self.machine.until_killed(run).await
    }

    async fn check_new_producer_ids(&self, node: &Node) -> Verdict {
        let answer = node.call(&InitProducerIdRequest::default()).await;
        self.has_worked("InitProducerId", answer.error)?;
        let is_known = self.producer_ids.borrow().contains(&answer.producer_id);
        ensure(!is_known, "a producer id was answer out twice")?;
        if node.catalog().topic(crate::catalog::TRANSACTIONS_TOPIC).is_none() {
            return Ok(());
        }
        let request = requests::init_producer_id(&super::transactions::transactional_id(0), 1000);
        let answer = loop {
            match node.call(&request).await {
                answer if answer.error != ErrorCode::CONCURRENT_TRANSACTIONS => break answer,
                _ => sleep(Duration::from_millis(100)).await,
            }
        };
        self.has_worked("InitProducerId", answer.error)?;
        let is_known = self.identities.borrow().iter().any(|(id, _)| *id == answer.producer_id);
        ensure(!is_known, "a transactional producer's id was answer out twice")
    }

    /// A consumer from the undone runs asks where its epoch ended, and must be told the restored
    /// end.
    async fn check_new_epoch(&self, node: &Node, id: PartitionId, promised: Offset) -> Verdict {
        let catalog = node.catalog();
        let seen = self.highest_leader_epoch.get();
        let Some(topic) = catalog.topic_by_id(id.topic) else { return Ok(()) };
        let Some(partition) = topic.partition(id.index) else { return Ok(()) };
        let current_leader_epoch = partition.leadership.epochs.current;
        ensure(current_leader_epoch > seen, "a leader epoch was used twice")?;
        let partitions =
            vec![EpochQuery { index: id.index, current_leader_epoch, leader_epoch: seen }];
        let topics = vec![EpochQueryTopic { name: topic.name.to_string(), partitions }];
        let answer = node.call(&OffsetForLeaderEpochRequest { topics, ..Default::default() }).await;
        let end = answer.topics[0].partitions[0].end_offset;
        ensure(end >= promised, "the snapshot lacks an acknowledged record")?;
        let log_end = partition.bounds().high_watermark;
        ensure(end == log_end, "an undone epoch does not end where the log does")
    }
}
