//! How a topic's records are spread over its partitions.

use std::time::Duration;

use crate::planner::hot_key::HotKey;

/// How many records each of a topic's partitions has taken lately. Many groups may share one, so
/// what depends on all partitions is worked out only once. The default knows of no records.
#[derive(Default)]
pub struct Traffic {
    records: Vec<f64>,
    mean: f64,
    hottest: Option<f64>,
}

impl Traffic {
    /// The time over which to count, given the age of the oldest waiting record. It reaches back
    /// beyond that record, so that a producer that fills its partitions in turn does not make the
    /// last one look hot. It is rounded up, so that a topic's groups have few windows among them.
    pub fn window(appended: Duration, threshold: Duration) -> Duration {
        Duration::from_secs((2 * appended + 3 * threshold).as_secs().next_power_of_two())
    }

    pub(super) fn of(&self, index: i32) -> f64 {
        self.records.get(index as usize).copied().unwrap_or(0.0)
    }

    pub(super) fn mean(&self) -> f64 {
        self.mean
    }

    /// The traffic of the partition in which the planner finds a hot key, if there is one.
    pub(super) fn hottest(&self) -> Option<f64> {
        self.hottest
    }
}

/// Takes the partitions' records in the order of their indexes.
impl FromIterator<f64> for Traffic {
    fn from_iter<I: IntoIterator<Item = f64>>(records: I) -> Self {
        let records = Vec::from_iter(records);
        let mean = records.iter().sum::<f64>() / records.len().max(1) as f64;
        let hottest = HotKey::among(&records).map(|key| records[key.partition as usize]);
        Self { records, mean, hottest }
    }
}
