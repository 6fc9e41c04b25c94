//! What a start of the broker changes in the catalog.
//!
//! A data directory can go back in time, by a restore or a volume snapshot, and nothing in a snapshot
//! shows that it has. So no start counts on from the stored numbers alone: its leader epoch comes from
//! the clock, and its producer ids begin at a random distance from the last.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::record::Record;
use super::snapshot::FIRST_PRODUCER_ID;
use super::{Draft, Topic};
use crate::base::config::BrokerConfig;
use crate::base::expiry::{ExpiryState, Hold, Moment};
use crate::base::{Offset, PartitionId, Timestamp};

/// The start of 2026, when the clock's leader epoch was 0.
const EPOCH_ORIGIN: Timestamp = Timestamp(1_767_225_600_000);
/// At this pace the epochs last until 2059, and then each start adds one.
const EPOCH_MS: i64 = 500;
/// A clock that gives more is not followed, which leaves room for 16 million further starts.
const LAST_CLOCK_EPOCH: i64 = i32::MAX as i64 - (1 << 24);

/// So that few InitProducerId requests wait for a sync.
const PRODUCER_ID_BLOCK: i64 = 1000;
/// With 100,000 ids given out since a snapshot, one start in 40 million from it lands among them.
const MOST_SKIPPED_PRODUCER_IDS: i64 = 1 << 42;

/// The offsets that each recovered partition's segments span, or `None` if its end is unknown.
pub type RecoveredLogs = BTreeMap<PartitionId, Option<Range<Offset>>>;

/// How long a broker that started at `started_at` must keep clients waiting, so that any later start has
/// a greater leader epoch than they see.
pub fn time_left_in_epoch(started_at: Timestamp, now: Timestamp) -> Duration {
    let left_at_start = EPOCH_MS - started_at.since(EPOCH_ORIGIN).rem_euclid(EPOCH_MS);
    Duration::from_millis((left_at_start - now.since(started_at)).clamp(0, EPOCH_MS) as u64)
}

impl Draft<'_> {
    /// Decides whether expiry is held in the run that is starting. `is_first_run` says that the
    /// directory has not been served since it was made, by whatever means.
    pub fn prepare_expiry(&mut self, is_first_run: bool, now: Moment) {
        let snapshot = &self.snapshot;
        let (last_settings, has_topics) =
            (snapshot.last_settings.clone(), snapshot.partition_count > 0);
        let mut state = snapshot.expiry.at_start(now);
        if has_topics && is_first_run && !snapshot.is_new_import {
            state.hold = state.hold.or(Some(Hold::Restore));
            if !last_settings.is_empty() {
                self.apply(Record::Inherited { settings: (*last_settings).clone() });
            }
        } else if has_topics && self.config.has_lost_retention(&snapshot.inherited, &last_settings)
        {
            state.hold = state.hold.or(Some(Hold::Settings));
        } else if !has_topics {
            // There is nothing that could expire early.
            state.lag_ms = 0;
        }
        self.apply(Record::Expiry(state));
    }

    /// Leaves the hold as it is, since an operator may have lifted it after `state` was read.
    pub fn store_expiry_clock(&mut self, state: ExpiryState) {
        self.apply(Record::Expiry(ExpiryState { hold: self.snapshot.expiry.hold, ..state }));
    }

    pub fn resume_expiry(&mut self, now: Moment) {
        self.apply(Record::Expiry(ExpiryState { hold: None, stored_at: Some(now), lag_ms: 0 }));
    }

    /// Begins a leader epoch in every partition, and notes the settings of `config` for a restore.
    /// The first run of a new broker has epoch 0, as on Kafka.
    pub fn start(
        &mut self,
        config: &BrokerConfig,
        (is_first_run, now): (bool, Timestamp),
        recovered: &RecoveredLogs,
    ) {
        let partitions = self.snapshot.topics().flat_map(|topic| &topic.partitions);
        let highest = partitions.map(|it| it.leadership.epochs.current).max();
        let (leader_epoch, epoch_lead) = match highest {
            None if is_first_run => (0, 0),
            _ => {
                let highest = highest.unwrap_or(0).max(self.snapshot.leader_epoch);
                next_epoch(highest, self.snapshot.epoch_lead, now)
            }
        };
        let logs_of = |topic: &Topic| {
            let ids = (0..topic.partitions.len() as i32)
                .map(|index| PartitionId { topic: topic.id, index });
            // A partition that no checkpoint has was never made.
            ids.map(|id| recovered.get(&id).cloned().unwrap_or(Some(Offset(0)..Offset(0))))
                .collect()
        };
        let logs = self.snapshot.topics().map(|topic| (topic.id, logs_of(topic))).collect();
        self.apply(Record::Started {
            settings: config.inheritable(),
            leader_epoch,
            epoch_lead,
            logs,
        });
    }

    pub(super) fn reserve_producer_ids(&mut self, is_first_of_run: bool) -> Range<i64> {
        let skipped = if is_first_of_run { self.rng.i64(0..MOST_SKIPPED_PRODUCER_IDS) } else { 0 };
        // A million starts use up the ids, and the producers of the first are long gone by then.
        let next = Some(self.snapshot.next_producer_id()).filter(|next| *next < i64::MAX / 2);
        let first = next.unwrap_or(FIRST_PRODUCER_ID) + skipped;
        self.apply(Record::ProducerIds { next: first + PRODUCER_ID_BLOCK });
        first..first + PRODUCER_ID_BLOCK
    }
}

/// Gives an epoch above `highest`, and its lead over the clock's.
///
/// Once a clock that ran ahead has been corrected, the stored epochs are above its own. Adding one would
/// give the same epoch to every start from one snapshot, so they go on at the clock's pace, with a lead.
fn next_epoch(highest: i32, lead: i32, now: Timestamp) -> (i32, i32) {
    let (least, by_clock) = (highest.saturating_add(1), now.since(EPOCH_ORIGIN) / EPOCH_MS);
    let lead_needed =
        if by_clock >= least.into() { 0 } else { i64::from(lead).max(i64::from(least) - by_clock) };
    match by_clock + lead_needed {
        epoch @ ..=LAST_CLOCK_EPOCH if by_clock >= 0 => (epoch as i32, lead_needed as i32),
        _ => (least, lead),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: i64) -> Timestamp {
        Timestamp(EPOCH_ORIGIN.0 + millis)
    }

    #[test]
    fn a_start_that_follows_the_wait_has_a_greater_epoch_whatever_is_stored() {
        for millis in [5000, 5001, 5499, 5500, 86_400_123] {
            let later = millis + time_left_in_epoch(at(millis), at(millis)).as_millis() as i64;
            assert_eq!(next_epoch(3, 0, at(later)).0, next_epoch(3, 0, at(millis)).0 + 1);
        }
    }

    #[test]
    fn after_a_clock_that_ran_ahead_epochs_still_rise_with_time_and_a_slow_one_leaves_no_lead() {
        let (ahead, _) = next_epoch(3, 0, at(1_000_000));
        let (stored, lead) = next_epoch(ahead, 0, at(10_000));
        let epochs = [11_000, 12_000].map(|millis| next_epoch(stored, lead, at(millis)).0);
        assert_eq!((ahead, stored, epochs), (2000, 2001, [2003, 2005]));
        assert_eq!(next_epoch(stored, lead, at(1_002_000)), (2004, 0));
    }

    #[test]
    fn a_wild_clock_neither_lowers_the_epoch_nor_uses_them_up_nor_holds_up_a_start() {
        for now in [Timestamp(0), Timestamp(EPOCH_ORIGIN.0 * 2)] {
            assert_eq!(next_epoch(7000, 0, now), (7001, 0));
            assert!(time_left_in_epoch(at(0), now) <= Duration::from_millis(500));
        }
    }
}
