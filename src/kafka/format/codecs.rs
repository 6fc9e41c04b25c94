//! Reads and recompresses batches on a shard, within the memory budget and without holding up the
//! shard's other work.
//!
//! | The batch | Its memory | Its time |
//! |---|---|---|
//! | Is ordinary | The reader that the shard keeps. It never waits | One slice, at once |
//! | Expands to more than a slice | The same. If another such batch is under way, it is reserved | Slices, with the shard's other tasks in between |
//! | Needs a larger window than that reader may have | Reserved, which may wait | The same |
//! | Is slow to recompress | Reserved, with the compressor and its output | Slices, on another thread |
//!
//! What a batch needs is found by trying it. If it then has to wait, it first gives back all that it
//! holds, and afterwards starts over. `lanes.rs` keeps a slow batch from making quick ones wait.

use std::cell::Cell;
use std::ops::ControlFlow;

use bytes::Bytes;
use tokio::sync::Mutex;
use tokio::task::yield_now;

use super::batch::{Batch, Header};
use super::compression::{Codec, Compressor, DecompressError, Decompressor, ReadOptions};
use super::lanes::{Lane, Lanes, Reservation};
use super::reader::{
    self, ORDINARY_BYTES, RecordHead, RecordReader, RecordsError, SLICE_BYTES, Slice,
};
use super::rewrite::{self, Recompression, RewriteError, Target};
use crate::base::memory::{Charge, Memory};
use crate::base::worker::Worker;

/// After this much work on ordinary batches, the next lets the shard's other tasks run first.
const YIELD_AFTER_BYTES: usize = 1 << 20;
/// A recompression is done on the shard if it takes no longer than decompressing this much.
const BRIEF_BYTES: usize = 2 * SLICE_BYTES;
/// However small a shard's share of memory is, it may keep a reader of this size.
const LEAST_KEPT_BYTES: usize = 1 << 20;

/// One shard's means of working on batches.
pub struct Codecs {
    memory: Memory,
    lanes: Lanes,
    /// Long batches take turns, so however many there are, the shard's other tasks wait for only one
    /// slice at a time.
    shard_turn: Mutex<()>,
    idle_reader: Cell<Option<Box<KeptReader>>>,
    /// How many batches have gone beyond their first slice with such a reader.
    long_batches: Cell<usize>,
    work_since_yield: Cell<usize>,
}

/// A reader whose memory is kept from one batch to the next.
struct KeptReader {
    reader: RecordReader,
    /// This counts as `state`. Those who wait for `codecs` rely on its being given back.
    charge: Charge,
}

/// The reader of one batch, and how its memory is counted.
enum Lease {
    Kept(Box<KeptReader>),
    /// A kept reader that is held across slices, with a reservation unless it is the shard's only one.
    Long {
        kept: Box<KeptReader>,
        reservation: Option<Reservation>,
    },
    Reserved {
        reader: Box<RecordReader>,
        reservation: Reservation,
    },
}

/// A batch under another codec. Its records count against the budget until they are dropped.
pub struct Recompressed {
    pub batch: Batch,
    /// Whether they count as reserved. The batch must then be passed on before its holder opens
    /// another, which might otherwise wait for that very memory.
    pub holds_reservation: bool,
}

struct ChargedRecords {
    records: Vec<u8>,
    _charge: Charge,
}

impl AsRef<[u8]> for ChargedRecords {
    fn as_ref(&self) -> &[u8] {
        &self.records
    }
}

/// For benchmarks and tests, which have no shard.
impl Default for Codecs {
    fn default() -> Self {
        Self::new(&Memory::new(256 << 20), Worker::default())
    }
}

impl Codecs {
    pub fn new(memory: &Memory, worker: Worker) -> Self {
        Self {
            memory: memory.clone(),
            lanes: Lanes::new(memory, worker),
            shard_turn: Mutex::default(),
            idle_reader: Cell::default(),
            long_batches: Cell::default(),
            work_since_yield: Cell::default(),
        }
    }

    /// The most memory that a produced batch may need. It covers every batch but a large raw block
    /// of snappy whose copies reach back further than the whole budget.
    pub fn max_memory_bytes(&self) -> usize {
        self.memory.whole().max(Decompressor::MAX_WINDOW_MEMORY_BYTES)
    }

    /// Shows `visit` the head of each record of a stored batch, until it stops.
    pub async fn for_each_head<B>(
        &self,
        header: &Header,
        records: Bytes,
        visit: impl FnMut(RecordHead<'_>) -> ControlFlow<B>,
    ) -> Result<Option<B>, RecordsError> {
        self.open(header, &records, ReadOptions::STORED).for_each_head(visit).await
    }

    #[inline]
    pub fn open<'a>(
        &'a self,
        header: &'a Header,
        records: &'a Bytes,
        options: ReadOptions,
    ) -> OpenBatch<'a> {
        OpenBatch { codecs: self, header, records, options, lease: None }
    }

    #[inline]
    fn take_reader(&self) -> Box<KeptReader> {
        self.idle_reader.take().unwrap_or_else(|| {
            let charge = self.memory.state.charge(0);
            Box::new(KeptReader { reader: RecordReader::default(), charge })
        })
    }

    #[inline]
    fn give_back(&self, mut kept: Box<KeptReader>) {
        let stream = kept.reader.stream();
        if stream.codec() != Codec::None {
            self.note_work(stream.work());
        }
        kept.reader.close();
        let bytes = kept.reader.memory_bytes();
        if bytes <= LEAST_KEPT_BYTES || bytes <= self.memory.share() / 8 {
            kept.charge.resize(bytes);
            self.idle_reader.set(Some(kept));
        }
    }

    fn note_work(&self, bytes: usize) {
        self.work_since_yield.set(self.work_since_yield.get().saturating_add(bytes));
    }
}

/// A batch that is being worked on. Dropping this gives back its memory.
pub struct OpenBatch<'a> {
    codecs: &'a Codecs,
    header: &'a Header,
    records: &'a Bytes,
    options: ReadOptions,
    lease: Option<Lease>,
}

impl OpenBatch<'_> {
    /// Shows `visit` the head of each record, once, until it stops.
    pub async fn for_each_head<B>(
        &mut self,
        mut visit: impl FnMut(RecordHead<'_>) -> ControlFlow<B>,
    ) -> Result<Option<B>, RecordsError> {
        if self.codecs.work_since_yield.get() >= YIELD_AFTER_BYTES {
            self.codecs.work_since_yield.set(0);
            yield_now().await;
        }
        let max_memory_bytes = ORDINARY_BYTES.min(self.options.max_memory_bytes);
        let options = ReadOptions { max_memory_bytes, ..self.options };
        let mut kept = self.codecs.take_reader();
        let opened = kept.reader.open_with(self.header, self.records.clone(), options);
        let slice = opened.and_then(|()| kept.reader.visit_slice(&mut visit));
        self.lease = Some(Lease::Kept(kept));
        match slice {
            Ok(Slice::Done(found)) => Ok(found),
            unfinished => Box::pin(self.visit_the_rest(unfinished, visit)).await,
        }
    }

    async fn visit_the_rest<B>(
        &mut self,
        mut slice: Result<Slice<B>, RecordsError>,
        mut visit: impl FnMut(RecordHead<'_>) -> ControlFlow<B>,
    ) -> Result<Option<B>, RecordsError> {
        // So many of the next records were visited before the batch was started over.
        let mut seen_records = 0;
        loop {
            let is_reserved = matches!(self.lease, Some(Lease::Reserved { .. }));
            let has_memory = match slice {
                Ok(Slice::Done(found)) => return Ok(found),
                Ok(Slice::Paused) => self.try_extend_lease() && self.try_keep_reservation(),
                Err(RecordsError::Decompress(DecompressError::NeedsMemory { .. }))
                    if !is_reserved =>
                {
                    false
                }
                Err(error) => return Err(error),
            };
            if !has_memory {
                seen_records += self.reader().records_read();
                let work = self.stream().work();
                let (reader, reservation) = self.start_over(0, work).await?;
                self.lease = Some(Lease::Reserved { reader, reservation });
            }
            let _turn = self.codecs.shard_turn.lock().await;
            yield_now().await;
            slice = self.reader().visit_slice(&mut |head| {
                if seen_records == 0 {
                    return visit(head);
                }
                seen_records -= 1;
                ControlFlow::Continue(())
            });
        }
    }

    /// Says whether the reader may be held while the shard's other tasks run.
    fn try_extend_lease(&mut self) -> bool {
        let Codecs { lanes, long_batches, .. } = self.codecs;
        let Some(Lease::Kept(kept)) = &mut self.lease else { return true };
        kept.charge.resize(kept.reader.memory_bytes());
        let mut reservation = None;
        if long_batches.get() > 0 && kept.reader.stream().codec() != Codec::None {
            reservation = lanes.try_reserve(Lane::Quick, ORDINARY_BYTES);
            if reservation.is_none() {
                return false;
            }
        }
        if let Some(Lease::Kept(kept)) = self.lease.take() {
            long_batches.set(long_batches.get() + 1);
            self.lease = Some(Lease::Long { kept, reservation });
        }
        true
    }

    fn try_keep_reservation(&mut self) -> bool {
        let work = self.stream().work();
        match &mut self.lease {
            Some(
                Lease::Long { reservation: Some(reservation), .. }
                | Lease::Reserved { reservation, .. },
            ) => self.codecs.lanes.try_keep(reservation, work),
            _ => true,
        }
    }

    /// Ends the lease, waits for the memory that reading the batch needs and `more_bytes`, and opens
    /// the batch anew. What follows is known to take at least this much `work`.
    async fn start_over(
        &mut self,
        more_bytes: usize,
        work: usize,
    ) -> Result<(Box<RecordReader>, Reservation), RecordsError> {
        self.end_lease();
        let lanes = &self.codecs.lanes;
        let header = *self.header;
        let records = self.records.clone();
        let measure = move || reader::memory_needed(&header, &records);
        let is_brief = self.records.len() <= SLICE_BYTES;
        let needed =
            if is_brief { measure() } else { lanes.off_the_shard(Lane::Quick, measure).await };
        let limit = self.options.max_memory_bytes;
        if needed > limit {
            return Err(DecompressError::NeedsMemory { limit }.into());
        }
        let reservation = lanes.reserve(needed + more_bytes, work).await;
        let mut reader = Box::<RecordReader>::default();
        reader.open_with(self.header, self.records.clone(), self.options)?;
        Ok((reader, reservation))
    }

    /// The batch's stream, after [`Self::for_each_head`].
    #[inline]
    pub fn stream(&mut self) -> &Decompressor {
        self.reader().stream()
    }

    #[inline]
    fn reader(&mut self) -> &mut RecordReader {
        match self.lease.as_mut().expect("the batch has been read") {
            Lease::Kept(kept) | Lease::Long { kept, .. } => &mut kept.reader,
            Lease::Reserved { reader, .. } => reader,
        }
    }

    /// Makes the batch anew in the form of `target`. [`Self::for_each_head`] must have gone through
    /// all of it.
    pub async fn recompress(&mut self, target: Target) -> Result<Recompressed, RewriteError> {
        let Target { codec, levels, max_bytes } = target;
        let codecs = self.codecs;
        let plain_bytes = self.stream().expanded_bytes();
        let needed = rewrite::memory_needed(codec, levels, plain_bytes, max_bytes);
        let work = self.stream().work().saturating_mul(Compressor::cost(codec, levels));
        let is_brief = work <= BRIEF_BYTES;
        // A request of tiny batches can grow a thousandfold, so not all of them can go unreserved.
        let holds_reservation = !is_brief || !codecs.memory.requests.has_room();
        let mut charge;
        let records;
        if holds_reservation {
            let (mut reader, reservation) = self.start_over(needed, work).await?;
            let recompression = Recompression::new(target, plain_bytes);
            (records, charge) = if is_brief {
                (recompression.run(&mut reader)?, reservation.charge)
            } else {
                let job = Box::new(Job { recompression, reader, reservation });
                recompress_off_the_shard(&codecs.lanes, job).await?
            };
        } else {
            charge = codecs.memory.requests.charge(needed);
            self.reader().rewind();
            records = Recompression::new(target, plain_bytes).run(self.reader())?;
        }
        codecs.note_work(work);
        charge.resize(records.capacity());
        let records = Bytes::from_owner(ChargedRecords { records, _charge: charge });
        let batch = Batch::of_compressed(*self.header, records, codec);
        Ok(Recompressed { batch, holds_reservation })
    }

    #[inline]
    fn end_lease(&mut self) {
        match self.lease.take() {
            Some(Lease::Kept(kept)) => self.codecs.give_back(kept),
            Some(Lease::Long { kept, .. }) => {
                self.codecs.long_batches.set(self.codecs.long_batches.get() - 1);
                self.codecs.give_back(kept);
            }
            Some(Lease::Reserved { .. }) | None => {}
        }
    }
}

impl Drop for OpenBatch<'_> {
    #[inline]
    fn drop(&mut self) {
        self.end_lease();
    }
}

/// A recompression that goes from thread to thread. Its reservation goes with it, and so outlasts
/// its memory even if the request is dropped meanwhile.
struct Job {
    recompression: Recompression,
    reader: Box<RecordReader>,
    reservation: Reservation,
}

async fn recompress_off_the_shard(
    lanes: &Lanes,
    mut job: Box<Job>,
) -> Result<(Vec<u8>, Charge), RewriteError> {
    let lane = job.reservation.lane;
    loop {
        let slice = move || -> Result<_, RewriteError> {
            if !job.recompression.advance(&mut job.reader)? {
                return Ok(ControlFlow::Continue(job));
            }
            let Job { recompression, reservation, .. } = *job;
            Ok(ControlFlow::Break((recompression.finish()?, reservation.charge)))
        };
        match lanes.off_the_shard(lane, slice).await? {
            ControlFlow::Continue(unfinished) => job = unfinished,
            ControlFlow::Break(finished) => return Ok(finished),
        }
    }
}
