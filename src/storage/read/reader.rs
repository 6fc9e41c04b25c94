//! Reading a partition's batches by offset.

use std::future::pending;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;

use super::cold::ColdReader;
use super::cursors::Cursors;
use super::fetched::{Attempt, Backlog, Fetched, Origin, ReadKey, ReadLimit, ReadQuery};
use super::indexes::Indexes;
use super::memory::ReadMemory;
use super::sharing::{ReadSlot, ReadSlots};
use super::stretches::Stretches;
use super::throttle::ReadThrottle;
use crate::base::Offset;
use crate::base::memory::Charge;
use crate::storage::partition::{Files, Isolation, Partition};
use crate::storage::{ReadError, StoreEnv};

/// A batch in the tail that is larger than this is charged once for all its readers. No batch is,
/// under Kafka's default `max.message.bytes`.
const LARGE_BATCH_BYTES: usize = 2 << 20;

/// Serves the reads of one shard's partitions, in three ways:
///
/// | Method | Reads from | If memory is short | Its pieces count against |
/// |---|---|---|---|
/// | [`Self::read_tail`] | The tail | It needs none | Nothing, so the caller must charge them |
/// | [`Self::try_read`] | The tail or the disk | Returns less, or `None` | The budget for reads |
/// | [`Self::read_in_turn`] | The tail or the disk | Returns less, or waits | The budget for reads |
pub struct Reader {
    pub throttle: Rc<ReadThrottle>,
    pub(super) env: Rc<StoreEnv>,
    pub(super) indexes: Rc<Indexes>,
    pub(super) stretches: Stretches,
    cursors: Rc<Cursors>,
    memory: Rc<ReadMemory>,
    slots: Rc<ReadSlots>,
    pub(super) cold: Rc<ColdReader>,
}

impl Reader {
    pub(in crate::storage) fn new(
        env: Rc<StoreEnv>,
        files: Rc<Files>,
        indexes: Rc<Indexes>,
    ) -> Self {
        let budget = &env.memory.reads;
        let throttle = Rc::new(ReadThrottle::new());
        let stretches = Stretches::new(budget.clone());
        let cursors = Rc::new(Cursors::new(&env.memory));
        let memory = Rc::new(ReadMemory::new(budget.clone(), cursors.clone(), indexes.clone()));
        let slots = Rc::<ReadSlots>::default();
        let cold = Rc::new(ColdReader {
            env: env.clone(),
            files,
            indexes: indexes.clone(),
            throttle: throttle.clone(),
            cursors: cursors.clone(),
            memory: memory.clone(),
            slots: slots.clone(),
        });
        Self { throttle, env, indexes, stretches, cursors, memory, slots, cold }
    }

    /// Gives `None` if the batches have left the tail, or the first is large.
    pub async fn read_tail(
        &self,
        partition: &Rc<Partition>,
        query: &ReadQuery,
    ) -> Result<Option<Fetched>, ReadError> {
        if is_futile(partition, query)? {
            return Ok(Some(Fetched::nothing_at(query.offsets.start)));
        }
        let key = ReadKey::of(partition, query.offsets.start);
        let found = from_tail(partition, query.offsets.clone(), query.limit);
        let Some((mut fetched, ..=LARGE_BATCH_BYTES)) = found else { return Ok(None) };
        self.env.stats.cache_hits.add(1);
        let is_valid = self.list_aborts(partition, query, key, &mut fetched).await?;
        Ok(is_valid.then_some(fetched))
    }

    /// What a read from `offset` would find. It does no I/O.
    pub fn backlog(&self, partition: &Partition, offset: Offset) -> Backlog {
        let mut backlog = self.cold.backlog(partition, offset);
        let nothing = ReadLimit { bytes: 0, at_least_one: false };
        if let Some((_, size)) = from_tail(partition, offset..Offset::MAX, nothing) {
            backlog.first_batch = size..=size;
        }
        backlog
    }

    /// Gives `None` if there is no memory for even one batch just now.
    pub async fn try_read(
        &self,
        partition: &Rc<Partition>,
        query: &ReadQuery,
    ) -> Result<Option<Fetched>, ReadError> {
        match self.attempt(partition, query, None).await? {
            Attempt::Read(fetched) => Ok(Some(fetched)),
            Attempt::Lacks(_) => Ok(None),
        }
    }

    /// Waits for memory if it must, so the caller must not hold any that counts against the budgets
    /// for reads or responses. It returns no batches if `give_up` ends first.
    pub async fn read_in_turn(
        &self,
        partition: &Rc<Partition>,
        query: &ReadQuery,
        give_up: impl Future,
    ) -> Result<Fetched, ReadError> {
        let mut give_up = pin!(give_up);
        let mut reservation = None;
        let mut shared = None;
        loop {
            let lacking = match self.attempt(partition, query, reservation.take()).await? {
                Attempt::Read(fetched) => return Ok(fetched),
                Attempt::Lacks(bytes) => bytes,
            };
            drop(shared.take());
            let slot = self.slots.of(ReadKey::of(partition, query.offsets.start));
            tokio::select! {
                biased;
                _ = &mut give_up => return Ok(Fetched::nothing_at(query.offsets.start)),
                // Holding these batches keeps them there for the next attempt.
                found = slot.found(query) => shared = Some(found),
                reserved = self.memory.reserve(lacking) => reservation = Some(reserved),
            }
        }
    }

    /// [`Self::read_in_turn`], as a consumer with this `isolation` would.
    async fn read_as(
        &self,
        isolation: Isolation,
        partition: &Rc<Partition>,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        let query = ReadQuery::new(partition, offset, isolation, limit)?;
        self.read_in_turn(partition, &query, pending::<()>()).await
    }

    /// Reads in turn from `offset` up to the high watermark.
    pub async fn read(
        &self,
        partition: &Rc<Partition>,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        self.read_as(Isolation::ReadUncommitted, partition, offset, limit).await
    }

    #[cfg(test)]
    pub async fn read_committed(
        &self,
        partition: &Rc<Partition>,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        self.read_as(Isolation::ReadCommitted, partition, offset, limit).await
    }

    /// Reads `offsets`, and lists the aborted transactions among them. Past the last stable offset,
    /// that includes batches of transactions that are still open.
    pub async fn read_listing_aborts(
        &self,
        partition: &Rc<Partition>,
        offsets: Range<Offset>,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        let query = ReadQuery { offsets, limit, lists_aborts: true };
        self.read_in_turn(partition, &query, pending::<()>()).await
    }

    async fn attempt(
        &self,
        partition: &Rc<Partition>,
        query: &ReadQuery,
        mut reservation: Option<Charge>,
    ) -> Result<Attempt, ReadError> {
        let mut query = query.clone();
        loop {
            let key = ReadKey::of(partition, query.offsets.start);
            let slot = self.slots.of(key);
            let attempt = self.read_segment(partition, &query, &slot, &mut reservation).await;
            let mut fetched = match attempt.map_err(|error| report(partition, error))? {
                Attempt::Read(fetched) => fetched,
                lacks => return Ok(lacks),
            };
            if fetched.bytes == 0 && fetched.next > key.offset {
                // Compaction has left nothing in the rest of that segment.
                query.offsets.start = fetched.next;
            } else if self.list_aborts(partition, &query, key, &mut fetched).await? {
                return Ok(Attempt::Read(fetched));
            }
        }
    }

    async fn read_segment(
        &self,
        partition: &Rc<Partition>,
        query: &ReadQuery,
        slot: &ReadSlot,
        reservation: &mut Option<Charge>,
    ) -> Result<Attempt, ReadError> {
        let _turn = slot.turn().await;
        let ReadQuery { offsets, limit, .. } = query.clone();
        if is_futile(partition, query)? {
            return Ok(Attempt::Read(Fetched::nothing_at(offsets.start)));
        }
        if let Some(fetched) = slot.find(query) {
            self.cursors.take(ReadKey::of(partition, offsets.start));
            return Ok(Attempt::Read(fetched));
        }
        // The tail's memory is let go of without regard to its readers, so they are charged for it.
        let mut lacking = None;
        for most in [ReadLimit::share_of(self.memory.spare()), ReadLimit::SMALL_BYTES] {
            let Some((fetched, _)) = from_tail(partition, offsets.clone(), limit.at_most(most))
            else {
                break;
            };
            if let Some(charge) = self.memory.take(fetched.bytes, reservation) {
                self.env.stats.cache_hits.add(1);
                return Ok(Attempt::Read(slot.share(query, fetched, Some(charge))));
            }
            lacking = Some(fetched.bytes);
        }
        if let Some(bytes) = lacking {
            return Ok(Attempt::Lacks(bytes));
        }
        self.env.stats.cache_misses.add(1);
        Ok(match self.cold.read(partition, offsets, limit, reservation).await? {
            Attempt::Read(fetched) => Attempt::Read(slot.share(query, fetched, None)),
            lacks => lacks,
        })
    }

    /// Lists the aborted transactions among the batches that were read from `key`, if `query` asks
    /// for them. Returns false if the batches must be read again.
    async fn list_aborts(
        &self,
        partition: &Rc<Partition>,
        query: &ReadQuery,
        key: ReadKey,
        fetched: &mut Fetched,
    ) -> Result<bool, ReadError> {
        if !query.lists_aborts || fetched.bytes == 0 {
            return Ok(true);
        }
        if partition.log().next_with_aborts(key.offset).is_some() {
            let _segments_stay = partition.locks.closed_segments.read().await;
            let listed = Box::pin(self.indexes.aborted_in(partition, key.offset..fetched.next));
            fetched.aborted = listed.await.map_err(|error| report(partition, error.into()))?;
        }
        // Retention or compaction may have run meanwhile, and removed an aborted record that was
        // read and its index entry with it. The consumer would then take the record for committed.
        partition.check_offset(key.offset)?;
        Ok(ReadKey::of(partition, key.offset) == key)
    }

    /// Frees what the caches have not used for a while, and whatever others need of their memory.
    pub(in crate::storage) fn drop_unused(&self) {
        self.slots.drop_unused();
        self.cursors.drop_unused();
        self.indexes.cache.drop_unused();
        self.stretches.drop_unused();
        self.memory.make_way();
    }
}

/// Whether `query` can be seen to yield nothing. It fails if no read may start there.
fn is_futile(partition: &Partition, query: &ReadQuery) -> Result<bool, ReadError> {
    let ReadQuery { offsets, limit, .. } = query;
    let end = partition.check_offset(offsets.start)?.high_watermark.min(offsets.end);
    Ok(offsets.start >= end || (limit.bytes == 0 && !limit.at_least_one))
}

/// Reads from the tail, if it has the first batch. Also gives the size of that batch.
fn from_tail(
    partition: &Partition,
    offsets: Range<Offset>,
    limit: ReadLimit,
) -> Option<(Fetched, usize)> {
    let log = partition.log();
    let start = offsets.start;
    let mut first_batch_bytes = 0;
    let most_bytes = |first_size| {
        first_batch_bytes = first_size;
        limit.for_first_batch(first_size)
    };
    let slice =
        log.tail().read(log.active().base, offsets, log.marks().high_watermark(), most_bytes)?;
    let fetched = Fetched {
        bytes: slice.pieces.iter().map(Bytes::len).sum(),
        pieces: slice.pieces,
        records: (slice.offsets.end - slice.offsets.start) as u64,
        next: slice.offsets.end.max(start),
        aborted: Vec::new(),
        origin: Some(Origin::of(partition, log.active().base, slice.position)),
    };
    Some((fetched, first_batch_bytes))
}

/// Tells the operator of `error` if it is damage, and gives it back.
fn report(partition: &Partition, error: ReadError) -> ReadError {
    match &error {
        ReadError::Storage(cause) if cause.is_damage() => partition.report_damage(cause),
        _ => {}
    }
    error
}
