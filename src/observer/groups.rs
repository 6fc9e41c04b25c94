//! Turns the offsets that members have got through into bytes, and has each group judged.

use super::Observer;
use super::archive::Record;
use crate::catalog::Snapshot;
use crate::coordinator::{Effort, Stretch};
use crate::format::Timestamp;
use crate::planner::capacity::{Round, Sample};

impl Observer {
    pub(super) async fn gauge_groups(&mut self, catalog: &Snapshot, now: Timestamp) {
        // Stretches end on commits, so one may fall a little short of its window.
        let at_least = self.config.window / 2;
        let asking = self.inboxes.survey_groups(move |it, scene| it.take_efforts(scene, at_least));
        let (efforts, silent) = asking.await;
        let stretches = efforts.iter().flat_map(|(_, it)| &it.members).flat_map(|(_, it)| it);
        let ranges = stretches.flat_map(|it| it.ranges.iter().cloned());
        let asking =
            self.inboxes.survey_partitions(catalog, ranges, |it, range| it.bytes_in(range));
        let mut sizes = asking.await.into_iter();

        let mut unheard = std::mem::take(&mut self.gauges);
        for (group, Effort { has_moved, has_members, keeps_up, members }) in efforts {
            let members = members.into_iter().map(|(committer, stretch)| {
                (committer.0, stretch.and_then(|it| sample(it, &mut sizes)))
            });
            let round = Round { has_moved, has_members, keeps_up, members: members.collect() };
            let mut gauge = unheard.remove(&group).unwrap_or_default();
            gauge.add(round, self.config.window, now);
            self.gauges.insert(group, gauge);
        }
        // A group is known to be gone only if every coordinator has answered.
        if silent > 0 {
            self.gauges.append(&mut unheard);
        }
        self.gauges.values_mut().for_each(|it| it.expire(now, self.config.history));

        let gone = unheard.keys().map(|group| (group, None));
        for (group, capacity) in
            self.gauges.iter().map(|(group, it)| (group, it.standing.capacity)).chain(gone)
        {
            if self.archive.state.capacities.get(&**group) != capacity.as_ref() {
                self.archive.add(Record::Capacity(group.to_string(), capacity));
            }
        }
    }
}

/// Takes one of `sizes` for each of its ranges.
fn sample(
    Stretch { time, ranges }: Stretch,
    sizes: &mut impl Iterator<Item = Option<u64>>,
) -> Option<Sample> {
    let bytes: Option<u64> = Vec::from_iter(sizes.take(ranges.len())).into_iter().sum();
    let records = ranges.iter().map(|(_, range)| (range.end - range.start) as u64).sum();
    Some(Sample { time, records, bytes: bytes.filter(|bytes| *bytes > 0)? })
}
