//! Writes a connection's responses to its socket, straight from the buffers that hold the records.
//! This is the last step of every request.
//!
//! A slow reader is not closed to free memory. When others need what its response holds, the
//! response's records are dropped, and then read again from the log as the socket gets room for them.

use std::future::poll_fn;
use std::io;
use std::task::{Context as Task, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::poll_immediate;
use tokio::time::{Instant, timeout};

use super::replies::ReplyQueue;
use super::shared_stream::SharedStream;
use super::stall_timeout::{SHORT_PATIENCE, StallTimeout};
use super::unsent::{Mismatch, Unsent};
use crate::base::memory::{Charge, Memory};
use crate::broker::api::{Arrival, Context, Egress, RecordSource, Response};
use crate::storage::SlowRead;

/// Once this much is buffered, it is sent before the next response is made.
const FULL_BYTES: usize = 64 << 10;
/// An idle connection keeps room for this many entries in each list.
const IDLE_CAPACITY: usize = 64;
/// How much TLS may keep of what the socket has not taken: usually, and while many clients are slow.
const TLS_BUFFER_BYTES: usize = 64 << 10;
const SMALL_TLS_BUFFER_BYTES: usize = 4 << 10;
/// How often a write that is waiting looks whether others need its memory.
const CHECK_EVERY: Duration = Duration::from_millis(100);
/// A client has this long to take records before they may be dropped.
const RECORDS_KEPT_FOR: Duration = Duration::from_millis(200);
/// While its records are dropped, how often a client is offered some to learn whether it still reads.
const PROBE_EVERY: Duration = Duration::from_secs(10);
/// Dropped records are read again in pieces of the socket's buffer divided by this, within these
/// bounds. A socket that is reported as writable takes two such pieces.
const REREAD_DIVISOR: usize = 8;
const LEAST_REREAD_BYTES: usize = 32 << 10;
const MOST_REREAD_BYTES: usize = 1 << 20;

/// Why no more responses can be written. In each text, "it" is the client.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Disconnected(#[from] io::Error),
    #[error("it is too slow in reading")]
    Stalled,
    #[error(
        "the records that it was slow to read have been deleted or compacted, or are unreadable"
    )]
    RecordsGone,
    #[error("the records that it was slow to read have changed on disk, by damage or compaction")]
    RecordsChanged,
}

pub struct ResponseWriter<'a> {
    output: &'a SharedStream,
    cx: &'a Context,
    replies: &'a ReplyQueue,
    unsent: Unsent<RecordSource>,
    /// When each buffered response's request arrived, to time it once the response is sent.
    arrivals: Vec<Arrival>,
    /// The fetched records in `unsent`, to be counted once they are sent.
    egress: Vec<Egress>,
    /// What `unsent` holds of the budget for responses.
    charge: Charge,
}

impl<'a> ResponseWriter<'a> {
    pub fn new(output: &'a SharedStream, cx: &'a Context, replies: &'a ReplyQueue) -> Self {
        let (arrivals, egress) = Default::default();
        let charge = cx.shard.memory.responses.charge(0);
        Self { output, cx, replies, unsent: Unsent::new(), arrivals, egress, charge }
    }

    pub fn is_full(&self) -> bool {
        self.unsent.len() >= FULL_BYTES
    }

    /// Buffers a response, without copying it.
    pub fn push(&mut self, arrival: Arrival, response: Response) {
        let stats = self.cx.shard.stats.requests.of(arrival.api_key);
        for &error in &response.errors {
            stats.errors(error.0).add(1);
            self.cx.log_error_code(arrival.api_key, error);
        }
        if response.pieces.is_empty() {
            // A Produce with `acks=0` has no response, so it is finished now.
            stats.durations.observe_time(self.cx.stopwatch.now() - arrival.at);
        } else {
            self.arrivals.push(arrival);
        }
        let bytes: usize = response.pieces.iter().map(Bytes::len).sum();
        self.cx.client.count_response(bytes);
        self.charge.grow(bytes.saturating_sub(response.precharged_bytes));
        let records = response.record_ranges.into_iter().zip(&response.egress);
        let records = records.filter_map(|(range, egress)| egress.source_of(range));
        self.unsent.push(response.pieces, records);
        self.egress.extend(response.egress);
    }

    /// Sends all that is buffered.
    pub async fn flush(&mut self) -> Result<(), WriteError> {
        if self.unsent.is_empty() {
            return Ok(());
        }
        let Context { shard, stopwatch, .. } = self.cx;
        let tls_bytes = self.limit_tls_buffer();
        loop {
            match poll_immediate(poll_fn(|task| self.poll_write(task))).await.transpose()? {
                Some(0) if self.unsent.is_empty() => break,
                Some(written) => self.advance(written).await,
                // The box keeps the state of that wait out of every connection's task.
                None => break Box::pin(self.flush_slowly(tls_bytes)).await?,
            }
        }
        self.egress.drain(..).for_each(Egress::count);
        self.egress.shrink_to(IDLE_CAPACITY);
        let now = stopwatch.now();
        for Arrival { api_key, at } in self.arrivals.drain(..) {
            shard.stats.requests.of(api_key).durations.observe_time(now - at);
        }
        self.charge.resize(0);
        Ok(())
    }

    /// Sends the rest to a client whose socket is full.
    async fn flush_slowly(&mut self, tls_bytes: usize) -> Result<(), WriteError> {
        let memory = &self.cx.shard.memory;
        let _tls_buffer = memory.slow_responses.charge(tls_bytes);
        let mut stall_timeout = StallTimeout::new(self.unsent.len());
        let mut records_since = Some(Instant::now());
        // The memory for what cannot be read again, once the records have been dropped.
        let mut set_aside = None;
        let slow_from = Instant::now() + CHECK_EVERY;
        let mut slow_reads = None;
        loop {
            if self.unsent.has_gap() {
                let bytes = self.wait_for_socket().await?;
                let asked_at = Instant::now();
                self.read_again(bytes).await?;
                stall_timeout.excuse(asked_at.elapsed());
                records_since = Some(Instant::now());
            }
            let written = match timeout(CHECK_EVERY, poll_fn(|task| self.poll_write(task))).await {
                Ok(Ok(0)) if self.unsent.is_empty() => return Ok(()),
                Ok(written) => written?,
                Err(_) => self
                    .unsent
                    .with_front(usize::MAX, |front| self.output.write_unprompted(front))?,
            };
            self.advance(written).await;
            stall_timeout.note(written);
            if Instant::now() >= slow_from {
                slow_reads.get_or_insert_with(|| self.begin_slow_reads());
            }
            let is_due =
                |since: &mut Instant| since.elapsed() >= RECORDS_KEPT_FOR && is_short(memory);
            if records_since.take_if(is_due).is_some() {
                let bytes = self.unsent.drop_records();
                drop(set_aside.take());
                set_aside = memory.slow_responses.try_reserve(bytes);
                self.charge.resize(if set_aside.is_some() { 0 } else { bytes });
            }
            // A client is not closed for memory that it is about to give up.
            let is_holding_up = stall_timeout.is_behind_by(SHORT_PATIENCE)
                && (records_since.is_none() || !is_short(memory))
                && self.is_in_the_way();
            if is_holding_up || stall_timeout.is_silent() {
                return Err(WriteError::Stalled);
            }
        }
    }

    /// Puts back the next of the records that were dropped, up to `bytes` of them.
    async fn read_again(&mut self, bytes: usize) -> Result<(), WriteError> {
        let (source, range) = self.unsent.gap(bytes);
        let pieces = source.read_again(&self.cx.shard, range).await;
        let pieces = pieces.ok_or(WriteError::RecordsGone)?;
        self.unsent.fill(pieces).map_err(|Mismatch| WriteError::RecordsChanged)
    }

    /// Keeps compaction from removing the files that the records may be read from again.
    fn begin_slow_reads(&self) -> Vec<SlowRead> {
        let sources = self.egress.iter().filter_map(Egress::source);
        sources.filter_map(|source| source.begin_slow_read(&self.cx.shard)).collect()
    }

    /// Waits until the socket has room or a probe is due. Returns how many bytes to offer it.
    async fn wait_for_socket(&self) -> io::Result<usize> {
        let probe_at = Instant::now() + PROBE_EVERY;
        // Many thousands of clients may be waiting here, and nearly all are in nobody's way.
        let may_be_in_the_way = self.charge.bytes() > 0 || self.replies.has_large();
        let check_after = if may_be_in_the_way { CHECK_EVERY } else { PROBE_EVERY };
        while timeout(check_after, self.output.writable()).await.ok().transpose()?.is_none() {
            // Such a client is soon closed unless it keeps up, and only a write shows that it does.
            if self.is_in_the_way() {
                break;
            }
            if Instant::now() >= probe_at {
                return Ok(LEAST_REREAD_BYTES);
            }
        }
        let bytes = self.output.send_buffer_bytes() / REREAD_DIVISOR;
        Ok(bytes.clamp(LEAST_REREAD_BYTES, MOST_REREAD_BYTES))
    }

    /// Whether others wait for memory that the connection cannot give up.
    fn is_in_the_way(&self) -> bool {
        let Memory { requests, responses, .. } = &self.cx.shard.memory;
        (self.charge.bytes() > 0 && responses.is_wanted())
            || (requests.is_wanted() && self.replies.has_large())
    }

    /// Writes the next bytes, and returns how many. With none left, it waits for TLS to send the
    /// last of its own buffer.
    fn poll_write(&self, task: &mut Task<'_>) -> Poll<io::Result<usize>> {
        if self.unsent.is_empty() {
            return self.output.poll_flush(task).map_ok(|()| 0);
        }
        let most = self.cx.shard.store.reader.throttle.step_bytes();
        let written =
            ready!(self.unsent.with_front(most, |front| self.output.poll_write(task, front)))?;
        Poll::Ready(if written == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(written) })
    }

    /// While producers are active, storage has a large response sent in parts, and yields between
    /// them.
    async fn advance(&mut self, written: usize) {
        self.unsent.advance(written);
        self.cx.shard.store.reader.throttle.yield_after(written).await;
    }

    /// Sets how much TLS may buffer, and returns that.
    fn limit_tls_buffer(&self) -> usize {
        if !self.output.is_tls() {
            return 0;
        }
        let can_spare = self.cx.shard.memory.slow_responses.can_spare(TLS_BUFFER_BYTES);
        let bytes = if can_spare { TLS_BUFFER_BYTES } else { SMALL_TLS_BUFFER_BYTES };
        self.output.limit_tls_buffer(bytes);
        bytes
    }
}

/// Whether others need the memory that records take. Those from disk may be any shard's.
fn is_short(memory: &Memory) -> bool {
    memory.reads.is_wanted() || memory.responses.is_wanted() || !memory.responses.has_room()
}
