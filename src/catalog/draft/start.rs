//! Planning what a start of the broker changes: the leader epoch, the hold on expiry, and the
//! producer ids.
//!
//! A data directory can go back in time, by a restore or a volume snapshot, and nothing in a volume
//! snapshot shows that it has. Clients may then hold epochs and producer ids that the directory has
//! forgotten. So no start counts on from the stored numbers alone: its leader epoch comes from the
//! clock, and its producer ids begin at a random distance from the last.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::CatalogDraft;
use crate::base::config::BrokerConfig;
use crate::base::expiry::{ClockReading, ExpiryState, Hold};
use crate::base::{Offset, PartitionId, Timestamp};
use crate::catalog::record::CatalogRecord;
use crate::catalog::topic::Topic;
use crate::storage::layout::FIRST_PRODUCER_ID;

/// The start of 2026, when the clock's leader epoch was 0.
const EPOCH_ORIGIN: Timestamp = Timestamp(1_767_225_600_000);
/// The clock's epoch rises this often. At this pace epochs last until 2059, and then each start
/// adds one.
const EPOCH_MS: i64 = 500;
/// A clock that gives a later epoch is ignored, which leaves room for 16 million further starts.
const LAST_CLOCK_EPOCH: i64 = i32::MAX as i64 - (1 << 24);

/// Producer ids are reserved this many at a time, so that few InitProducerId requests wait for a
/// sync.
const PRODUCER_ID_BLOCK: i64 = 1000;
/// If 100,000 ids were given out after a volume snapshot, one in 40 million starts from that
/// snapshot lands among them.
const MAX_SKIPPED_PRODUCER_IDS: i64 = 1 << 42;

/// The offsets that each recovered partition's segments span, or `None` if its end is unknown.
pub type RecoveredLogs = BTreeMap<PartitionId, Option<Range<Offset>>>;

/// One start of the broker, once it has recovered.
pub struct Start<'a> {
    /// The broker's settings, with those that it has inherited.
    pub config: &'a BrokerConfig,
    pub is_first_run: bool,
    pub at: Timestamp,
    pub logs: RecoveredLogs,
}

/// How long a broker that started at `started_at` must keep clients waiting, so that any later
/// start has a greater leader epoch than they see.
pub fn time_left_in_epoch(started_at: Timestamp, now: Timestamp) -> Duration {
    let left_at_start = EPOCH_MS - started_at.since(EPOCH_ORIGIN).rem_euclid(EPOCH_MS);
    Duration::from_millis((left_at_start - now.since(started_at)).clamp(0, EPOCH_MS) as u64)
}

impl CatalogDraft<'_> {
    /// Decides whether expiry is held in the run that is starting. `is_first_run` says that the
    /// directory has not been served since it was made, by whatever means.
    pub fn prepare_expiry(&mut self, is_first_run: bool, now: ClockReading) {
        let snapshot = &self.snapshot;
        let last_settings = snapshot.last_settings.clone();
        let has_topics = snapshot.partition_count > 0;
        let mut state = snapshot.expiry.at_start(now);
        if has_topics && is_first_run && !snapshot.is_new_import {
            // Topics that no import has brought, in a directory that was never served, are
            // restored.
            state.hold = state.hold.or(Some(Hold::Restore));
            if !last_settings.is_empty() {
                self.apply(CatalogRecord::Inherited { settings: (*last_settings).clone() });
            }
        } else if has_topics
            && self.config.has_lost_retention(&snapshot.inherited_settings, &last_settings)
        {
            state.hold = state.hold.or(Some(Hold::Settings));
        } else if !has_topics {
            // There is nothing that could expire early.
            state.lag_ms = 0;
        }
        self.apply(CatalogRecord::Expiry(state));
    }

    /// Stores the expiry clock. The hold stays as it is, since an operator may have lifted it after
    /// `state` was read.
    pub fn store_expiry_clock(&mut self, state: ExpiryState) {
        self.apply(CatalogRecord::Expiry(ExpiryState { hold: self.snapshot.expiry.hold, ..state }));
    }

    /// Lifts any hold on expiry, and sets the expiry clock to the wall clock.
    pub fn resume_expiry(&mut self, now: ClockReading) {
        let state = ExpiryState { hold: None, stored_at: Some(now), lag_ms: 0 };
        self.apply(CatalogRecord::Expiry(state));
    }

    /// Begins a leader epoch in every partition, and notes the settings for a restore.
    /// The first run of a new broker has epoch 0, as on Kafka.
    pub fn record_start(&mut self, start: Start<'_>) {
        let partitions = self.snapshot.topics().flat_map(|topic| &topic.partitions);
        let highest = partitions.map(|partition| partition.leadership.epochs.current).max();
        let (leader_epoch, epoch_lead) = match highest {
            None if start.is_first_run => (0, 0),
            _ => {
                let highest = highest.unwrap_or(0).max(self.snapshot.leader_epoch);
                next_epoch(highest, self.snapshot.epoch_lead, start.at)
            }
        };
        // A partition that no checkpoint has was never made, so its log is empty.
        let log_of = |id| start.logs.get(&id).cloned().unwrap_or(Some(Offset(0)..Offset(0)));
        let logs_of = |topic: &Topic| topic.partition_ids().map(log_of).collect();
        let logs = self.snapshot.topics().map(|topic| (topic.id, logs_of(topic))).collect();
        let settings = start.config.inheritable();
        self.apply(CatalogRecord::Started { settings, leader_epoch, epoch_lead, logs });
    }

    /// Reserves a block of producer ids. The first block of a run skips a random number of them.
    pub(in crate::catalog) fn reserve_producer_ids(&mut self, is_first: bool) -> Range<i64> {
        let skipped = if is_first { self.rng.i64(0..MAX_SKIPPED_PRODUCER_IDS) } else { 0 };
        // A million starts use up the ids, and the producers of the first are long gone by then.
        let next = Some(self.snapshot.next_producer_id()).filter(|next| *next < i64::MAX / 2);
        let first = next.unwrap_or(FIRST_PRODUCER_ID) + skipped;
        self.apply(CatalogRecord::ProducerIds { next: first + PRODUCER_ID_BLOCK });
        first..first + PRODUCER_ID_BLOCK
    }
}

/// Returns an epoch above `highest`, and that epoch's lead over the clock's.
///
/// Once a clock that ran ahead has been corrected, the stored epochs are above its own. Adding one
/// would give the same epoch to every start from one volume snapshot, so they go on at the clock's
/// pace, with a lead. Say that 2000 is stored and the clock gives 20. This start takes 2001, with a
/// lead of 1981, and a start one second later takes 22 + 1981 = 2003. The lead is dropped once the
/// clock has passed the stored epochs.
fn next_epoch(highest: i32, lead: i32, now: Timestamp) -> (i32, i32) {
    let least = highest.saturating_add(1);
    let by_clock = now.since(EPOCH_ORIGIN) / EPOCH_MS;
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
