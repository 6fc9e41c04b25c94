//! Kafka's checkpoint files, which lie at the top of a log directory and hold an offset for each
//! partition. The first line has the version 0, and the second has a count. Each further line is
//! `topic partition offset`.

use std::collections::BTreeMap;

use crate::base::Offset;
use crate::disk::Volume;
use crate::storage::{Refusal, StorageError};

pub const LOG_STARTS: &str = "log-start-offset-checkpoint";
pub const RECOVERY_POINTS: &str = "recovery-point-offset-checkpoint";
pub const CLEANER_OFFSETS: &str = "cleaner-offset-checkpoint";

/// An offset for each partition, by topic name and index.
pub type Offsets = BTreeMap<(String, i32), Offset>;

/// Reads a checkpoint file. As in Kafka, a missing or empty file has no entries.
pub async fn read(volume: &Volume, name: &str) -> Result<Offsets, StorageError> {
    let bytes = volume.read_if_exists(name).await?.unwrap_or_default();
    parse(&bytes).ok_or_else(|| Refusal::BadKafkaCheckpoint.at(volume.path(name)))
}

fn parse(bytes: &[u8]) -> Option<Offsets> {
    let mut lines = str::from_utf8(bytes).ok()?.lines();
    lines.next().is_none_or(|version| version == "0").then_some(())?;
    let entry = |line: &str| {
        let [topic, index, offset] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let offset = offset.parse::<i64>().ok()?.max(0);
        Some(((topic.into(), index.parse().ok()?), Offset(offset)))
    };
    lines.skip(1).map(entry).collect()
}

/// Sets the offsets in `changes`, and keeps the file's other entries.
pub async fn update(volume: &Volume, name: &str, changes: Offsets) -> Result<(), StorageError> {
    let mut offsets = read(volume, name).await?;
    offsets.extend(changes);
    let mut text = format!("0\n{}\n", offsets.len());
    for ((topic, index), offset) in offsets {
        text += &format!("{topic} {index} {offset}\n");
    }
    Ok(volume.replace(name, text.into()).await?)
}
