//! Writing a connection's responses, straight from the buffers that hold the records.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::WriteHalf;
use tokio::time::timeout;

use super::patience::Patience;
use crate::api::{Egress, Response};
use crate::memory::{Budget, Charge};

/// With this much waiting, it is sent before the next response is made.
const FULL_BYTES: usize = 64 << 10;
const PIECES_PER_WRITE: usize = 256;

pub struct Responses<'a> {
    output: WriteHalf<'a>,
    budget: &'a Arc<Budget>,
    pieces: VecDeque<Bytes>,
    egress: Vec<Egress>,
    bytes: usize,
    charge: Charge,
}

impl<'a> Responses<'a> {
    pub fn new(output: WriteHalf<'a>, budget: &'a Arc<Budget>) -> Self {
        let charge = budget.charge(0);
        Self { output, budget, pieces: VecDeque::new(), egress: Vec::new(), bytes: 0, charge }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    pub fn push(&mut self, response: Response) {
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
        let mut patience = Patience::new(self.budget, self.bytes);
        while !self.pieces.is_empty() {
            let slices = self.pieces.iter().take(PIECES_PER_WRITE).map(|piece| IoSlice::new(piece));
            let slices: Vec<_> = slices.collect();
            let written = timeout(Patience::STEP, self.output.write_vectored(&slices)).await;
            let written = written.unwrap_or(Ok(0))?;
            self.discard(written);
            if !self.pieces.is_empty() && patience.is_spent(written) {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "it is too slow in reading"));
            }
        }
        self.egress.drain(..).for_each(Egress::count);
        (self.bytes, self.charge) = (0, self.budget.charge(0));
        Ok(())
    }

    fn discard(&mut self, mut written: usize) {
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= written) {
            written -= piece.len();
        }
        self.pieces.front_mut().into_iter().for_each(|piece| piece.advance(written));
    }
}
