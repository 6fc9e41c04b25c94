//! Producers that have stopped writing to a partition. A checkpoint records a producer only when it
//! changes, so these show whether earlier records outlast later checkpoints, folds and crashes.

use super::clients::Client;
use super::{Verdict, ensure, one_in};

/// No broker gives out ids as high as this.
const FIRST_ID: i64 = 1 << 62;

impl Client<'_> {
    /// Now and then, lets a new producer take the place of the partition's idempotent one, or lets
    /// an earlier one retry its last batch. No batch may be in flight.
    pub async fn exercise_silent_producers(&self) -> Verdict {
        let retry = {
            let log = &mut *self.partition.log.borrow_mut();
            let last = log.batches.last().filter(|_| log.acknowledged == log.batches.len());
            let is_current =
                last.is_some_and(|(_, last)| Some(last.header.producer.id) == log.producer_id);
            if is_current && one_in(3) {
                log.last_of_silent.push(log.batches.len() - 1);
                log.producer_id = Some(FIRST_ID + self.world.next_serial());
            }
            fastrand::choice(&log.last_of_silent).map(|number| log.batches[*number].clone())
        };
        let Some((base, batch)) = retry.filter(|_| one_in(3)) else { return Ok(()) };
        match self.append(0, batch.to_bytes()).await.await {
            Ok(offset) => ensure(offset == base, "a silent producer's batch was repeated"),
            Err(error) => self.check_refusal(error, false),
        }
    }
}
