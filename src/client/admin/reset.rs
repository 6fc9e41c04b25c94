//! Works out the offsets to which a reset would move a group. It commits nothing.

use std::collections::BTreeSet;

use super::Admin;
use crate::base::{Offset, Timestamp};
use crate::client::{ClientError, Offsets};
use crate::kafka::protocol::messages::list_offsets::{EARLIEST, LATEST};

/// Where each partition is to go. The result is always kept between the log's start and end.
#[derive(Clone, Copy)]
pub enum ResetTarget {
    Offset(Offset),
    /// The first record at or after this time, or the end if there is none.
    Time(Timestamp),
    /// This many offsets from the committed one.
    Shift(i64),
}

impl Admin {
    /// The new offsets of the `chosen` partitions of a topic, or of all if that is `None`. Only
    /// their leaders need be up.
    pub async fn plan_reset(
        &mut self,
        name: &str,
        chosen: Option<BTreeSet<i32>>,
        committed: &Offsets,
        target: ResetTarget,
    ) -> Result<Offsets, Vec<ClientError>> {
        let mut topic = self.topic(name).await.map_err(|error| vec![error])?;
        if let Some(chosen) = chosen {
            let count = topic.partitions.len() as i32;
            if let Some(&index) = chosen.range(count..).next() {
                return Err(vec![ClientError::NoPartition { index, count }]);
            }
            topic.partitions.retain(|partition| chosen.contains(&partition.index));
        }
        let mut offsets_at = async |timestamp| {
            let (offsets, errors) = self.offsets_at(&topic, timestamp).await;
            if errors.is_empty() { Ok(offsets) } else { Err(errors) }
        };
        let starts = offsets_at(EARLIEST).await?;
        let ends = offsets_at(LATEST).await?;
        let at_time = match target {
            ResetTarget::Time(time) => offsets_at(time).await?,
            _ => Offsets::new(),
        };
        let new_offset = |index| {
            let unanswered =
                || vec![ClientError::Unanswered(format!("partition {index} of {name:?}"))];
            let (&start, &end) = starts.get(&index).zip(ends.get(&index)).ok_or_else(unanswered)?;
            let wanted = match (target, committed.get(&index)) {
                (ResetTarget::Offset(offset), _) => offset,
                (ResetTarget::Time(_), _) => at_time.get(&index).copied().unwrap_or(end),
                (ResetTarget::Shift(shift), Some(old)) => Offset(old.0.saturating_add(shift)),
                _ => return Err(vec![ClientError::NothingToShift { topic: name.into(), index }]),
            };
            Ok((index, wanted.max(start).min(end)))
        };
        topic.partitions.iter().map(|partition| new_offset(partition.index)).collect()
    }
}
