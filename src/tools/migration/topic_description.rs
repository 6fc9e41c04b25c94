//! Parsing the output of `kafka-topics --describe`, which stands in for the metadata of a cluster
//! that keeps that in ZooKeeper. Fields are separated by tabs:
//!
//! ```text
//! Topic: a    TopicId: N2l...    PartitionCount: 1    ReplicationFactor: 2    Configs: retention.ms=5
//!     Topic: a    Partition: 0    Leader: 1    Replicas: 1,2    Isr: 1
//! ```

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::error::MigrationError;
use super::image::{MetadataImage, TOPIC, TopicImage};
use crate::base::Uuid;
use crate::base::config::Overrides;
use crate::disk::DiskError;
use crate::kafka::protocol::metadata_records::PartitionRecord;

/// The longest file that is read, which has room for a million partitions.
const MAX_BYTES: u64 = 256 << 20;

pub fn read(path: &Path) -> Result<MetadataImage, MigrationError> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_string(&mut text));
    read.map_err(|cause| DiskError::new("read", path, cause))?;
    parse(&text).map_err(|why| MigrationError::BadDescription(path.into(), why))
}

fn parse(text: &str) -> Result<MetadataImage, String> {
    let mut image = MetadataImage::default();
    let mut topics = BTreeMap::new();
    // The tool's warnings may have gone to the same file.
    let lines = (1..).zip(text.lines()).filter(|(_, line)| line.trim().starts_with("Topic:"));
    for (number, line) in lines {
        let fields = line.split('\t').filter_map(|field| field.split_once(':'));
        let fields = BTreeMap::from_iter(fields.map(|(name, value)| (name.trim(), value.trim())));
        let name = fields["Topic"];
        let unreadable = || format!("line {number} cannot be read");
        if let Some(count) = fields.get("PartitionCount") {
            let count: i32 = count.parse().map_err(|_| unreadable())?;
            let configs = fields.get("Configs").ok_or_else(unreadable)?;
            image.settings.insert((TOPIC, name.into()), settings(configs));
            let id = fields.get("TopicId").and_then(|id| Uuid::parse(id));
            topics.insert(name, (id, count, BTreeMap::new()));
        } else {
            let (_, _, partitions) = topics.get_mut(name).ok_or_else(unreadable)?;
            let partition = partition(&fields).ok_or_else(unreadable)?;
            partitions.insert(partition.index, partition);
        }
    }
    for (name, (id, count, partitions)) in topics {
        if !partitions.keys().copied().eq(0..count) {
            let found = partitions.len();
            return Err(format!("it has {found} of the {count} partitions of {name:?}"));
        }
        // Before Kafka 2.8, topics had no ids.
        let id = id.filter(|id| *id != Uuid::ZERO);
        let id = id.unwrap_or_else(|| Uuid::random(&mut fastrand::Rng::new()));
        image.topics.insert(id, TopicImage { name: name.into(), partitions });
    }
    Ok(image)
}

fn partition(fields: &BTreeMap<&str, &str>) -> Option<PartitionRecord> {
    let nodes = |name| -> Option<Vec<i32>> {
        fields.get(name)?.split_terminator(',').map(|id| id.parse().ok()).collect()
    };
    Some(PartitionRecord {
        index: fields.get("Partition")?.parse().ok()?,
        replicas: nodes("Replicas")?,
        in_sync: nodes("Isr")?,
        ..PartitionRecord::default()
    })
}

/// Commas separate the settings, and also the items of a value:
/// `cleanup.policy=compact,delete,a=1`.
fn settings(text: &str) -> Overrides {
    let mut all = Vec::<(String, String)>::new();
    for piece in text.split(',') {
        match (piece.split_once('='), all.last_mut()) {
            (Some((key, value)), _) => all.push((key.into(), value.into())),
            (None, Some((_, value))) => value.extend([",", piece]),
            (None, None) => {}
        }
    }
    all.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const DESCRIBED: &str = "\
        [2030-01-01 00:00:00,000] WARN Something\n\
        Topic: a\tPartitionCount: 2\tReplicationFactor: 2\tConfigs: cleanup.policy=compact,delete,flush.ms=5\n\
        \tTopic: a\tPartition: 0\tLeader: 1\tReplicas: 1,2\tIsr: 1\n\
        \tTopic: a\tPartition: 1\tLeader: none\tReplicas: 2,1\tIsr: \tElr: N/A\n";

    #[test]
    fn a_description_gives_settings_replicas_and_in_sync_sets() {
        let image = parse(DESCRIBED).unwrap();
        let settings = image.settings_of(TOPIC, "a");
        assert_eq!([&settings["cleanup.policy"], &settings["flush.ms"]], ["compact,delete", "5"]);
        let partitions = image.topics.values().flat_map(|topic| topic.partitions.values());
        let nodes = partitions.map(|record| (record.replicas.clone(), record.in_sync.clone()));
        assert_eq!(Vec::from_iter(nodes), [(vec![1, 2], vec![1]), (vec![2, 1], vec![])]);
    }

    #[test]
    fn one_that_is_cut_short_or_has_lost_its_tabs_is_refused() {
        let (cut, _) = DESCRIBED.rsplit_once("\tTopic").unwrap();
        assert_eq!(parse(cut).err().unwrap(), "it has 1 of the 2 partitions of \"a\"");
        assert_eq!(parse(&DESCRIBED.replace('\t', " ")).err().unwrap(), "line 2 cannot be read");
    }
}
