//! Turns the offsets that members have got through into bytes, and has each group judged.

use super::Observer;
use super::archive::Record;
use crate::base::Timestamp;
use crate::catalog::Snapshot;
use crate::coordinator::{Committer, Effort, Stretch};
use crate::planner::capacity::{Round, Standing};
use crate::planner::sample::Sample;

impl Observer {
    pub(super) async fn gauge_groups(&mut self, catalog: &Snapshot, now: Timestamp) {
        // Stretches end on commits, so one may fall a little short of its window.
        let at_least = self.config.window / 2;
        let asking = self.inboxes.survey_groups(move |it, scene| it.take_efforts(scene, at_least));
        let (efforts, silent) = asking.await;
        let stretches = efforts
            .iter()
            .flat_map(|(_, it)| it.members.iter().chain(&it.throughputs))
            .flat_map(|(_, it)| it);
        let ranges = stretches.flat_map(|it| it.ranges.iter().cloned());
        let asking =
            self.inboxes.survey_partitions(catalog, ranges, |it, range| it.bytes_in(range));
        let mut sizes = asking.await.into_iter();

        let mut unheard = std::mem::take(&mut self.gauges);
        for (group, Effort { has_moved, has_members, keeps_up, members, throughputs }) in efforts {
            let members = samples(members, &mut sizes);
            let throughputs = samples(throughputs, &mut sizes);
            let round = Round { has_moved, has_members, keeps_up, members, throughputs };
            let mut gauge = unheard.remove(&group).unwrap_or_default();
            gauge.add(round, self.config.window, now);
            self.gauges.insert(group, gauge);
        }
        // A group is known to be gone only if every coordinator has answered.
        if silent > 0 {
            self.gauges.append(&mut unheard);
        }
        self.gauges.values_mut().for_each(|it| it.expire(now, self.config.history));

        let standings = self.gauges.iter().map(|(group, it)| (group, it.standing));
        let gone = unheard.keys().map(|group| (group, Standing::default()));
        for (group, Standing { capacity, floor, .. }) in standings.chain(gone) {
            if self.archive.state.capacities.get(&**group) != capacity.as_ref() {
                self.archive.add(Record::Capacity(group.to_string(), capacity));
            }
            if self.archive.state.floors.get(&**group) != floor.as_ref() {
                self.archive.add(Record::Floor(group.to_string(), floor));
            }
        }
    }
}

fn samples(
    stretches: Vec<(Committer, Option<Stretch>)>,
    sizes: &mut impl Iterator<Item = Option<u64>>,
) -> Vec<(u64, Option<Sample>)> {
    let members = stretches.into_iter();
    members.map(|(member, stretch)| (member.0, stretch.and_then(|it| sample(it, sizes)))).collect()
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
