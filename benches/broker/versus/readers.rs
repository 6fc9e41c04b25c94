//! Consumers that fetch as Java's does by default, in a session if the broker grants one. They check
//! that every batch is the one that was written, at the offset that comes next.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use sapwood::unstable::messages::fetch::*;
use sapwood::unstable::{Connection, HEADER_BYTES, Offset, split_batches};

use super::topic::Topic;
use crate::Result;

const MAX_WAIT_MS: i32 = 500;
const MAX_BYTES: i32 = 50 << 20;
const PARTITION_BYTES: i32 = 1 << 20;

/// Consumers that divide a topic's partitions between them.
pub struct Readers(pub Vec<Reader>);

pub struct Reader {
    connection: Connection,
    topic: Topic,
    /// The next offset of each of its partitions.
    positions: BTreeMap<i32, i64>,
    /// The partitions whose position has changed since the broker's fetch session last heard of it.
    moved: Vec<i32>,
    /// The fetch session's id and next epoch.
    session: (i32, i32),
}

impl Readers {
    pub async fn connect(
        address: &str,
        topic: &Topic,
        count: usize,
        starts: &[i64],
    ) -> Result<Self> {
        let mut readers = Vec::new();
        for number in 0..count {
            let positions = (0..).zip(starts.iter().copied()).skip(number).step_by(count).collect();
            let connection = crate::session::connect(address).await?;
            let topic = topic.clone();
            let moved = Vec::new();
            readers.push(Reader { connection, topic, positions, moved, session: (0, 0) });
        }
        Ok(Self(readers))
    }

    /// Reads each partition up to its offset in `ends`, and returns the number of records.
    pub async fn read_to(&mut self, ends: &[i64]) -> Result<u64> {
        let each = self.0.iter_mut().map(|reader| reader.read_to(ends, |_, _| ()));
        Ok(try_join_all(each).await?.into_iter().sum())
    }
}

impl Reader {
    /// `arrived` is told of each batch's partition and offset.
    pub async fn read_to(
        &mut self,
        ends: &[i64],
        mut arrived: impl FnMut(i32, i64),
    ) -> Result<u64> {
        let missing = self.positions.iter().map(|(index, next)| ends[*index as usize] - next);
        let wanted = missing.sum::<i64>() as u64;
        let mut records = 0;
        while records < wanted {
            records += self.fetch(&mut arrived).await?;
        }
        Ok(wanted)
    }

    async fn fetch(&mut self, arrived: &mut impl FnMut(i32, i64)) -> Result<u64> {
        let (session_id, session_epoch) = self.session;
        let moved = std::mem::take(&mut self.moved);
        let listed = if session_id == 0 { self.positions.keys().copied().collect() } else { moved };
        let partition = |index| FetchPartition {
            index,
            offset: Offset(self.positions[&index]),
            max_bytes: PARTITION_BYTES,
            ..Default::default()
        };
        let partitions = Vec::from_iter(listed.into_iter().map(partition));
        let topic = FetchTopic { id: self.topic.id, partitions, ..Default::default() };
        let request = FetchRequest {
            max_wait_ms: MAX_WAIT_MS,
            min_bytes: 1,
            max_bytes: MAX_BYTES,
            session_id,
            session_epoch,
            topics: Some(topic).into_iter().filter(|topic| !topic.partitions.is_empty()).collect(),
            ..Default::default()
        };
        let response = self.connection.call(&request).await?;
        self.session =
            (response.session_id, if response.session_id == 0 { 0 } else { session_epoch + 1 });

        let answers = || response.topics.iter().flat_map(|topic| &topic.partitions);
        if let Some(error) = answers()
            .map(|answer| answer.error)
            .chain([response.error])
            .find(|code| code.is_error())
        {
            return Err(format!("a fetch failed with {error}").into());
        }
        let mut records = 0;
        for FetchedPartition { index, records: pieces, .. } in answers() {
            let next = self.positions.get_mut(index).ok_or("a partition was not asked for")?;
            let before = *next;
            for (header, batch) in pieces.0.iter().flat_map(|piece| split_batches(piece)) {
                let is_next = (header.base_offset.0..=header.last_offset().0).contains(next);
                if !is_next || batch[HEADER_BYTES..] != self.topic.batch[HEADER_BYTES..] {
                    return Err(
                        format!("offset {next} does not read back as it was written").into()
                    );
                }
                arrived(*index, *next);
                *next = header.last_offset().0 + 1;
            }
            records += (*next - before) as u64;
            self.moved.extend((*next > before).then_some(*index));
        }
        Ok(records)
    }
}
