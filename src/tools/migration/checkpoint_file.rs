//! Kafka's files of an offset for each partition, at the top of a log directory: a line with version 0,
//! one with a count, and then `topic partition offset`.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::base::Offset;
use crate::disk::Volume;
use crate::storage::StorageError;

pub const LOG_STARTS: &str = "log-start-offset-checkpoint";
pub const RECOVERY_POINTS: &str = "recovery-point-offset-checkpoint";
pub const CLEANED_BELOW: &str = "cleaner-offset-checkpoint";

/// By topic and partition.
pub type Offsets = BTreeMap<(String, i32), Offset>;

/// Kafka takes a missing or empty file for one without entries.
pub async fn read(volume: &Volume, name: &str) -> Result<Offsets, StorageError> {
    let bytes = volume.read_if_there(name).await?.unwrap_or_default();
    let what =
        "is not a checkpoint of Kafka's; start Kafka and stop it again, so that it writes another";
    parse(&bytes).ok_or_else(|| StorageError::Unexpected { path: volume.path(name), what })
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

/// Keeps its other entries.
pub async fn update(volume: &Volume, name: &str, changes: Offsets) -> Result<(), StorageError> {
    let mut offsets = read(volume, name).await?;
    offsets.extend(changes);
    let mut text = format!("0\n{}\n", offsets.len());
    for ((topic, index), offset) in offsets {
        let _ = writeln!(text, "{topic} {index} {offset}");
    }
    Ok(volume.replace(name, text.into()).await?)
}
