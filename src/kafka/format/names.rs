//! What the files of a partition are called, and the two small text files among them.

use crate::base::{Offset, Uuid};

pub const LOG: &str = "log";
pub const INDEX: &str = "index";
pub const TIME_INDEX: &str = "timeindex";
pub const TXN_INDEX: &str = "txnindex";
/// Lists where a compacted segment's offsets skip. Only sapwood has this file, and Kafka ignores
/// it.
pub const GAPS: &str = "gaps";
/// The suffix of an expired segment's files, until they are removed.
pub const DELETED: &str = "deleted";
/// The suffix of the files that compaction or a repair is writing.
pub const CLEANED: &str = "cleaned";
pub const PARTITION_METADATA: &str = "partition.metadata";
pub const LEADER_EPOCHS: &str = "leader-epoch-checkpoint";

pub fn partition_dir(topic: &str, partition: i32) -> String {
    format!("{topic}-{partition}")
}

/// The topic and the partition that a directory's name stands for.
pub fn partition_of(dir: &str) -> Option<(&str, i32)> {
    let (topic, index) = dir.rsplit_once('-')?;
    Some((topic, index.parse().ok()?)).filter(|(topic, index)| partition_dir(topic, *index) == dir)
}

pub fn segment_file(base: Offset, extension: &str) -> String {
    format!("{:020}.{extension}", base.0)
}

pub fn segment_path(dir: &str, base: Offset, extension: &str) -> String {
    format!("{dir}/{}", segment_file(base, extension))
}

/// The name under which a segment's file is written, before it takes the place of `path`.
pub fn cleaned(path: &str) -> String {
    format!("{path}.{CLEANED}")
}

/// The base offset in a file name, if it is a segment's file with this extension.
pub fn segment_base(name: &str, extension: &str) -> Option<Offset> {
    let digits = without_suffix(name, extension)?;
    let plain = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| plain).map(Offset)
}

/// `name` less a dot and `suffix`, if it ends in them.
pub fn without_suffix<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    name.strip_suffix(suffix)?.strip_suffix('.')
}

/// The text of a `partition.metadata`.
pub fn partition_metadata(topic: Uuid) -> String {
    format!("version: 0\ntopic_id: {topic}")
}

/// The topic's id in the contents of a `partition.metadata`.
pub fn topic_id_in(partition_metadata: &[u8]) -> Option<Uuid> {
    let mut lines = str::from_utf8(partition_metadata).ok()?.lines();
    Uuid::parse(lines.find_map(|line| line.strip_prefix("topic_id:"))?.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_twenty_digits_name_a_segment() {
        assert_eq!(segment_base("00000000000000000042.log", LOG), Some(Offset(42)));
        for stray in ["42.log", "+0000000000000000042.log", "00000000000000000042.log.bak"] {
            assert_eq!(segment_base(stray, LOG), None);
        }
    }
}
