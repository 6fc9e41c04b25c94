//! Writes a connection's responses to its socket, straight from the buffers that hold the records.
//! This is the last step of every request.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::{Buf, Bytes};
use futures_util::future::poll_immediate;
use tokio::time::timeout;

use super::shared_stream::SharedStream;
use super::stall_timeout::StallTimeout;
use crate::base::memory::Charge;
use crate::broker::api::{Arrival, Context, Egress, Response};

/// Once this much is buffered, it is sent before the next response is made.
const FULL_BYTES: usize = 64 << 10;
const PIECES_PER_WRITE: usize = 256;

pub struct ResponseWriter<'a> {
    output: &'a SharedStream,
    cx: &'a Context,
    /// When each buffered response's request arrived, to time it once the response is sent.
    arrivals: Vec<Arrival>,
    pieces: VecDeque<Bytes>,
    /// The fetched records in `pieces`, to be counted once they are sent.
    egress: Vec<Egress>,
    /// The bytes pushed since the last flush, all of which `charge` counts against the budget.
    bytes: usize,
    charge: Charge,
}

impl<'a> ResponseWriter<'a> {
    pub fn new(output: &'a SharedStream, cx: &'a Context) -> Self {
        let (arrivals, pieces, egress) = Default::default();
        let charge = cx.shard.memory.responses.charge(0);
        Self { output, cx, arrivals, pieces, egress, bytes: 0, charge }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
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
        self.bytes += bytes;
        self.charge.grow(bytes.saturating_sub(response.precharged_bytes));
        self.pieces.extend(response.pieces.into_iter().filter(|piece| !piece.is_empty()));
        self.egress.extend(response.egress);
    }

    /// Sends all that is buffered. It fails if the client reads too slowly.
    pub async fn flush(&mut self) -> io::Result<()> {
        if self.pieces.is_empty() {
            return Ok(());
        }
        let Context { shard, stopwatch, .. } = self.cx;
        let mut stall_timeout = StallTimeout::new(&shard.memory.responses, self.bytes);
        while !self.pieces.is_empty() {
            // While producers are active, storage has a large response sent in parts, and yields
            // between them.
            let slices = first_slices(&self.pieces, shard.store.reader.throttle.step_bytes());
            let written = timeout(StallTimeout::CHECK_EVERY, self.output.write(&slices)).await;
            let written = written.unwrap_or(Ok(0))?;
            self.advance(written);
            if !self.pieces.is_empty() && stall_timeout.has_expired(written) {
                return Err(too_slow());
            }
            shard.store.reader.throttle.yield_after(written).await;
        }
        // TLS may still have the last bytes in its own buffer.
        while poll_immediate(self.output.flush()).await.transpose()?.is_none() {
            let flushed = timeout(StallTimeout::CHECK_EVERY, self.output.flush()).await;
            if flushed.ok().transpose()?.is_none() && stall_timeout.has_expired(0) {
                return Err(too_slow());
            }
        }
        self.egress.drain(..).for_each(Egress::count);
        let now = stopwatch.now();
        for Arrival { api_key, at } in self.arrivals.drain(..) {
            shard.stats.requests.of(api_key).durations.observe_time(now - at);
        }
        self.bytes = 0;
        self.charge.resize(0);
        Ok(())
    }

    /// Drops the first `written` bytes of `pieces`.
    fn advance(&mut self, mut written: usize) {
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= written) {
            written -= piece.len();
        }
        self.pieces.front_mut().into_iter().for_each(|piece| piece.advance(written));
    }
}

fn too_slow() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it is too slow in reading")
}

/// The front of `pieces`, up to `room` bytes, for one vectored write.
fn first_slices(pieces: &VecDeque<Bytes>, mut room: usize) -> Vec<IoSlice<'_>> {
    let slices = pieces.iter().take(PIECES_PER_WRITE).map_while(|piece| {
        let len = piece.len().min(room);
        room -= len;
        (len > 0).then(|| IoSlice::new(&piece[..len]))
    });
    slices.collect()
}
