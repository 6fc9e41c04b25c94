//! The disk that a broker's topics will come to need, at the traffic that it has seen.

use serde::{Deserialize, Serialize};

use crate::base::metrics::units::{Bytes, Plural};
use crate::planner::disk::{Cleanup, DAY_SECONDS, Ingress, Limit, Usage, with_headroom};
use crate::planner::figures::Figure;
use crate::planner::history::Traffic;
use crate::planner::stability::MIN_WINDOWS;

/// A topic's settings and traffic, and what it has on this broker's disk.
pub struct StoredTopic<'a> {
    pub cleanup: Cleanup<'a>,
    pub traffic: &'a Traffic,
    pub replication_factor: u32,
    pub partitions: Vec<StoredPartition>,
}

#[derive(Clone, Copy)]
pub struct StoredPartition {
    pub size_bytes: u64,
    /// The part of the log that compaction has been through, or 0 if there is none.
    pub compacted_bytes: u64,
    /// The offsets from the log's start to its end, with those that compaction has removed.
    pub offsets: u64,
}

/// A topic's sizes. All but the first two are `None` while there is too little history, and the
/// estimates also if nothing limits the topic.
#[derive(Serialize, Deserialize)]
pub struct TopicDisk {
    /// What one copy's logs hold now.
    pub size_bytes: u64,
    pub replication_factor: u32,
    /// What all copies gain in a day, until they reach their limit.
    pub daily_bytes: Option<u64>,
    /// The limit of the largest partition.
    pub limited_by: Option<Limit>,
    /// The records that the settings ask one copy to keep.
    pub retained_bytes: Option<u64>,
    /// The most that one copy takes, which is never less than it holds now.
    pub copy_bytes: Option<u64>,
    /// The same, if the topic grows to the recommended count.
    pub grown_copy_bytes: Option<u64>,
    /// All copies, with headroom.
    pub total_bytes: Option<u64>,
}

/// The sizes of all that is on one broker, with the internal topics.
#[derive(Serialize, Deserialize)]
pub struct BrokerDisk {
    /// What the logs hold now.
    pub size_bytes: u64,
    /// The disk for the logs at their largest, the journals and the ballast, with headroom.
    pub broker_bytes: u64,
    pub headroom_ratio: f64,
    /// The size of the data directory's filesystem, if that has answered.
    pub filesystem_bytes: Option<u64>,
    pub warnings: Vec<String>,
}

impl StoredTopic<'_> {
    pub fn advise(&self, recommended: Option<u32>, headroom: f64) -> TopicDisk {
        let whole = |bytes: f64| bytes.round() as u64;
        let copies = f64::from(self.replication_factor);
        let usages = self.usages();
        let sum = |part: fn(&Usage) -> f64| Some(usages.as_ref()?.iter().map(part).sum::<f64>());
        let largest = usages.iter().flatten().max_by(|a, b| a.total().total_cmp(&b.total()));
        let copy = sum(Usage::total);
        let grown = recommended.filter(|count| *count as usize > self.partitions.len());
        let grown_copy = grown.and_then(|count| Some(self.spread_over(count)?.max(copy?)));
        TopicDisk {
            size_bytes: self.size_bytes(),
            replication_factor: self.replication_factor,
            daily_bytes: self.ingress().map(|ingress| whole(ingress.avg * DAY_SECONDS * copies)),
            limited_by: largest.map(|usage| usage.limited_by),
            retained_bytes: sum(|usage| usage.retained).map(whole),
            copy_bytes: copy.map(whole),
            grown_copy_bytes: grown_copy.map(whole),
            total_bytes: copy.map(|bytes| whole(with_headroom(bytes * copies, headroom))),
        }
    }

    fn size_bytes(&self) -> u64 {
        self.partitions.iter().map(|partition| partition.size_bytes).sum()
    }

    /// The broker counts bytes as it stores them, so this is after compression.
    fn ingress(&self) -> Option<Ingress> {
        let Traffic { windows, millis, bytes, peak, .. } = *self.traffic;
        (windows >= MIN_WINDOWS.into() && millis > 0)
            .then(|| Ingress { avg: bytes as f64 * 1e3 / millis as f64, peak: peak as f64 })
    }

    fn share_of(&self, index: usize) -> f64 {
        self.traffic.share_of(index, self.partitions.len() as u32)
    }

    /// The size that the latest records of a partition's keys will come to.
    ///
    /// Before the first pass, any record may be one. Under `compact,delete`, keys often go on
    /// arriving until they begin to expire, as those of a windowed store do. So if the log spans
    /// one day's offsets, and records are kept for a week, there will be seven times as many.
    fn live_bytes(&self, index: usize) -> f64 {
        let StoredPartition { size_bytes, compacted_bytes, offsets } = self.partitions[index];
        let live_now = if compacted_bytes > 0 { compacted_bytes } else { size_bytes };
        let Traffic { records, millis, .. } = *self.traffic;
        let records_per_second = records as f64 * 1e3 / millis as f64 * self.share_of(index);
        let offsets_kept = self.cleanup.retention_seconds().unwrap_or(0.0) * records_per_second;
        live_now as f64 * (offsets_kept / offsets.max(1) as f64).max(1.0)
    }

    /// What each partition takes, at its own share of the traffic. One may hold more than that
    /// traffic explains, as after an import or a load that is older than the history.
    fn usages(&self) -> Option<Vec<Usage>> {
        let ingress = self.ingress()?;
        let usage = |(index, partition): (usize, &StoredPartition)| {
            let own = ingress.times(self.share_of(index));
            let usage = self.cleanup.usage(own, self.live_bytes(index))?;
            let surplus = partition.size_bytes as f64 - usage.retained;
            Some(Usage { awaiting_cleanup: usage.awaiting_cleanup.max(surplus), ..usage })
        };
        self.partitions.iter().enumerate().map(usage).collect()
    }

    /// What one copy would take if `count` partitions shared the traffic and the keys evenly.
    fn spread_over(&self, count: u32) -> Option<f64> {
        let count = f64::from(count);
        let ingress = self.ingress()?;
        let live_bytes: f64 = (0..self.partitions.len()).map(|index| self.live_bytes(index)).sum();
        let each = self.cleanup.usage(ingress.times(1.0 / count), live_bytes / count)?;
        Some(each.total() * count)
    }
}

impl BrokerDisk {
    /// `other_bytes` is what the broker keeps beside its logs. A topic without an estimate counts
    /// for what it holds now.
    pub fn of<'a>(
        topics: impl Iterator<Item = &'a TopicDisk> + Clone,
        other_bytes: u64,
        headroom: f64,
        filesystem_bytes: Option<u64>,
    ) -> Self {
        let largest = |topic: &TopicDisk| topic.copy_bytes.unwrap_or(topic.size_bytes) as f64;
        let logs: f64 = topics.clone().map(largest).sum();
        let broker_bytes = with_headroom(logs + other_bytes as f64, headroom).round() as u64;

        let mut warnings = Vec::new();
        if let Some(has) = filesystem_bytes.filter(|has| *has < broker_bytes) {
            warnings.push(format!(
                "the filesystem's {} cannot hold this with {}% free; grow it, or lower the \
                 retention of the largest topics",
                Bytes(has),
                Figure(headroom * 100.0),
            ));
        }
        let unlimited = topics.clone().filter(|topic| topic.copy_bytes.is_none());
        let gain =
            |topic: &TopicDisk| Some(topic.daily_bytes? / u64::from(topic.replication_factor));
        let gains = Vec::from_iter(unlimited.filter_map(gain).filter(|bytes| *bytes > 0));
        if !gains.is_empty() {
            warnings.push(format!(
                "that leaves out {} a day for {} without a limit; set retention.ms or retention.bytes",
                Bytes(gains.iter().sum()),
                Plural(gains.len(), "topic"),
            ));
        }
        let young = topics.clone().filter(|topic| topic.daily_bytes.is_none()).count();
        if young > 0 {
            let young = Plural(young, "topic");
            warnings.push(format!("that leaves out the growth of {young} with too little history"));
        }
        let size_bytes = topics.map(|topic| topic.size_bytes).sum();
        Self { size_bytes, broker_bytes, headroom_ratio: headroom, filesystem_bytes, warnings }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::config::{Defaults, LogConfig};

    const GB: u64 = 1_000_000_000;

    /// Advice on three copies of two partitions, which have taken 900 and 100 records of 1 kB a
    /// second for a day. Each holds 5 GB, and the first has been compacted to 1 GB.
    fn advise(settings: &[(&str, &str)], windows: u64, recommended: u32) -> TopicDisk {
        let config = LogConfig::with(settings);
        let millis = windows * 60_000;
        let shares = vec![0.9, 0.1];
        let records = millis;
        let traffic =
            Traffic { windows, millis, records, bytes: records * 1000, peak: 1_000_000, shares };
        let stored = |compacted_bytes, rate: u64| StoredPartition {
            size_bytes: 5 * GB,
            compacted_bytes,
            offsets: rate * 86_400,
        };
        let topic = StoredTopic {
            cleanup: Cleanup::new(&config, &Defaults::default()),
            traffic: &traffic,
            replication_factor: 3,
            partitions: vec![stored(GB, 900), stored(0, 100)],
        };
        topic.advise(Some(recommended), 0.25)
    }

    #[test]
    fn each_partition_meets_its_own_limit_and_more_partitions_may_keep_more() {
        let disk = advise(&[("retention.bytes", "100000000000")], 5, 10);
        assert_eq!(disk.limited_by, Some(Limit::Size));
        assert_eq!(disk.retained_bytes, Some(100 * GB + 100_000 * 604_800));
        assert_eq!(disk.total_bytes.unwrap() / GB, 4 * disk.copy_bytes.unwrap() / GB);
        assert!(disk.grown_copy_bytes > Some(1_000_000 * 604_800));
        assert_eq!(advise(&[], 5, 2).grown_copy_bytes, None);
    }

    #[test]
    fn a_partition_that_has_never_been_compacted_may_hold_only_live_records() {
        assert_eq!(advise(&[("cleanup.policy", "compact")], 5, 2).retained_bytes, Some(6 * GB));
    }

    #[test]
    fn keys_that_expire_go_on_arriving_until_the_log_spans_its_retention() {
        let retained = |days: u64| {
            let millis = (days * 86_400_000).to_string();
            let settings = [("cleanup.policy", "compact,delete"), ("retention.ms", &*millis)];
            advise(&settings, 5, 2).retained_bytes.unwrap()
        };
        // Compaction limits the first partition, and retention the second.
        assert_eq!([1, 7].map(retained), [GB + 8_640_000_000, 7 * (GB + 8_640_000_000)]);
    }

    #[test]
    fn no_estimate_is_below_what_the_topic_holds_now() {
        let disk = advise(&[("retention.ms", "1000")], 5, 10);
        let sizes = [disk.copy_bytes, disk.grown_copy_bytes, disk.total_bytes];
        assert_eq!(sizes.map(|bytes| bytes.unwrap() / GB), [10, 10, 40]);
    }

    #[test]
    fn the_broker_counts_what_has_no_estimate_as_it_is_and_says_so() {
        let brief = advise(&[("retention.ms", "1000")], 5, 2);
        let topics = [brief, advise(&[("retention.ms", "-1")], 5, 2), advise(&[], 4, 2)];
        let disk = BrokerDisk::of(topics.iter(), 10 * GB, 0.5, Some(79 * GB));
        assert_eq!((disk.size_bytes, disk.broker_bytes / GB), (30 * GB, 80));
        let [too_small, unlimited, young] = &disk.warnings[..] else {
            panic!("{:?}", disk.warnings)
        };
        assert!(too_small.contains("79.0 GB cannot hold this with 50% free"), "{too_small}");
        assert!(unlimited.contains("86.4 GB a day for 1 topic"), "{unlimited}");
        assert!(young.contains("1 topic with too little history"), "{young}");
        assert!(BrokerDisk::of(topics[..1].iter(), 0, 0.5, Some(21 * GB)).warnings.is_empty());
    }
}
