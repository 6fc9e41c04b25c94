//! Whether all that a group has yet to read is markers and aborted records.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Admin;
use crate::base::Offset;
use crate::client::committed::batches_of;
use crate::kafka::protocol::messages::fetch::*;
use crate::kafka::protocol::messages::metadata::TopicMetadata;

/// A group that is further behind is taken to be so, which spares the broker's disk.
const MOST_OFFSETS: i64 = 1000;
const PARTITION_BYTES: i32 = 64 << 10;
const FETCH_BYTES: i32 = 32 << 20;

impl Admin {
    /// The partitions whose `unread` offsets surely hold no record. One that cannot be read is not
    /// among them.
    pub async fn without_records(
        &mut self,
        (name, topic): (&str, &TopicMetadata),
        mut unread: BTreeMap<i32, Range<Offset>>,
    ) -> Vec<i32> {
        unread.retain(|_, offsets| (1..=MOST_OFFSETS).contains(&(offsets.end - offsets.start)));
        let mut empty = Vec::new();
        for (broker, led) in self.by_leader(name, topic, &mut Vec::new()) {
            let partitions = led.partitions.iter().filter_map(|&index| {
                let offset = unread.get(&index)?.start;
                Some(FetchPartition {
                    index,
                    offset,
                    max_bytes: PARTITION_BYTES,
                    ..Default::default()
                })
            });
            let asked = FetchTopic {
                name: led.name.clone(),
                id: topic.id,
                partitions: partitions.collect(),
            };
            if asked.partitions.is_empty() {
                continue;
            }
            let (topics, max_bytes) = (vec![asked], FETCH_BYTES);
            let request = FetchRequest {
                isolation_level: READ_COMMITTED,
                max_bytes,
                topics,
                ..Default::default()
            };
            let Ok(response) = self.brokers.call(&broker, &request).await else { continue };
            for answer in response.topics.iter().flat_map(|topic| &topic.partitions) {
                let passed = batches_of(answer).into_iter().take_while(|it| !it.is_data).last();
                let reached = passed.map(|it| it.header.last_offset().next());
                if unread.get(&answer.index).is_some_and(|offsets| reached >= Some(offsets.end)) {
                    empty.push(answer.index);
                }
            }
        }
        empty
    }
}
