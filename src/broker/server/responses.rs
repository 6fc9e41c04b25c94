//! Writing a connection's responses, straight from the buffers that hold the records.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::{Buf, Bytes};
use futures_util::future::poll_immediate;
use tokio::time::timeout;

use super::half::Half;
use super::stall_timeout::StallTimeout;
use crate::base::memory::Charge;
use crate::broker::api::{Arrival, Context, Egress, Response};

/// With this much waiting, it is sent before the next response is made.
const FULL_BYTES: usize = 64 << 10;
const PIECES_PER_WRITE: usize = 256;

pub struct Responses<'a> {
    output: Half<'a>,
    cx: &'a Context,
    arrivals: Vec<Arrival>,
    pieces: VecDeque<Bytes>,
    egress: Vec<Egress>,
    bytes: usize,
    charge: Charge,
}

impl<'a> Responses<'a> {
    pub fn new(output: Half<'a>, cx: &'a Context) -> Self {
        let (arrivals, pieces, egress) = Default::default();
        let charge = cx.shard.memory.responses.charge(0);
        Self { output, cx, arrivals, pieces, egress, bytes: 0, charge }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    pub fn push(&mut self, arrival: Arrival, response: Response) {
        let stats = self.cx.shard.stats.requests.of(arrival.api_key);
        response.errors.iter().for_each(|error| stats.errors(error.0).add(1));
        match response.pieces.is_empty() {
            true => stats.durations.observe_time(self.cx.stopwatch.now() - arrival.at),
            false => self.arrivals.push(arrival),
        }
        let bytes = response.pieces.iter().map(Bytes::len).sum();
        self.bytes += bytes;
        self.charge.grow(bytes);
        self.pieces.extend(response.pieces.into_iter().filter(|piece| !piece.is_empty()));
        self.egress.extend(response.egress);
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        if self.pieces.is_empty() {
            return Ok(());
        }
        let Context { shard, stopwatch, .. } = self.cx;
        let mut patience = StallTimeout::new(&shard.memory.responses, self.bytes);
        while !self.pieces.is_empty() {
            let slices = front(&self.pieces, shard.store.priority.stretch());
            let written = timeout(StallTimeout::LOOK_EVERY, self.output.write(&slices)).await;
            let written = written.unwrap_or(Ok(0))?;
            self.discard(written);
            if !self.pieces.is_empty() && patience.is_spent(written) {
                return Err(too_slow());
            }
            shard.store.priority.give_way(written).await;
        }
        // TLS may have kept the last of it.
        while poll_immediate(self.output.flush()).await.transpose()?.is_none() {
            let flushed = timeout(StallTimeout::LOOK_EVERY, self.output.flush()).await;
            if flushed.ok().transpose()?.is_none() && patience.is_spent(0) {
                return Err(too_slow());
            }
        }
        self.egress.drain(..).for_each(Egress::count);
        let now = stopwatch.now();
        for Arrival { api_key, at } in self.arrivals.drain(..) {
            shard.stats.requests.of(api_key).durations.observe_time(now - at);
        }
        (self.bytes, self.charge) = (0, shard.memory.responses.charge(0));
        Ok(())
    }

    fn discard(&mut self, mut written: usize) {
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= written) {
            written -= piece.len();
        }
        self.pieces.front_mut().into_iter().for_each(|piece| piece.advance(written));
    }
}

fn too_slow() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it is too slow in reading")
}

/// As much of `pieces` as one write may take.
fn front(pieces: &VecDeque<Bytes>, mut room: usize) -> Vec<IoSlice<'_>> {
    let slices = pieces.iter().take(PIECES_PER_WRITE).map_while(|piece| {
        let len = piece.len().min(room);
        room -= len;
        (len > 0).then(|| IoSlice::new(&piece[..len]))
    });
    slices.collect()
}
