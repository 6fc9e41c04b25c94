//! The records that wait for a state log's next commit.

use std::marker::PhantomData;

use bytes::Bytes;
use serde::Serialize;
use tokio::task::yield_now;

use super::frames::{self, FrameHeader};

/// Small records are gathered into pieces of this size, and larger ones are not copied.
const PIECE_BYTES: usize = 16 << 10;
/// Checksumming a large commit lets other tasks run after this many pieces.
const PIECES_PER_STEP: usize = 64;

/// A record of the type `R` that has been encoded ahead of its commit.
pub struct Encoded<R>(Vec<u8>, PhantomData<R>);

impl<R: Serialize> Encoded<R> {
    pub fn new(record: &R) -> Self {
        let mut bytes = Vec::new();
        frames::encode(record, &mut bytes);
        Self(bytes, PhantomData)
    }
}

/// Encoded records, in pieces, so that adding to a large commit never moves what it already has.
#[derive(Default)]
pub struct Uncommitted {
    pieces: Vec<Bytes>,
    /// The records that follow `pieces`.
    latest: Vec<u8>,
}

impl Uncommitted {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.latest.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum::<usize>() + self.latest.len()
    }

    pub fn push(&mut self, record: &impl Serialize) {
        self.end_piece_from(PIECE_BYTES);
        frames::encode(record, &mut self.latest);
    }

    pub fn push_encoded<R>(&mut self, Encoded(bytes, _): Encoded<R>) {
        if bytes.len() < PIECE_BYTES {
            self.end_piece_from(PIECE_BYTES);
            self.latest.extend(bytes);
        } else {
            self.end_piece_from(1);
            self.pieces.push(bytes.into());
        }
    }

    /// All the records so far. They stay here until they are [committed](Self::committed).
    pub fn pieces(&mut self) -> Vec<Bytes> {
        self.end_piece_from(1);
        self.pieces.clone()
    }

    /// Drops the first `count` pieces.
    pub fn committed(&mut self, count: usize) {
        self.pieces = self.pieces.split_off(count);
    }

    fn end_piece_from(&mut self, bytes: usize) {
        if self.latest.len() >= bytes {
            self.pieces.push(std::mem::take(&mut self.latest).into());
        }
    }
}

/// Makes a frame of these pieces, by putting its header before them.
pub async fn into_frame(mut pieces: Vec<Bytes>) -> Vec<Bytes> {
    let mut header = FrameHeader::begin(pieces.iter().map(Bytes::len).sum());
    for (step, pieces) in pieces.chunks(PIECES_PER_STEP).enumerate() {
        if step > 0 {
            yield_now().await;
        }
        pieces.iter().for_each(|piece| header.add(piece));
    }
    pieces.insert(0, header.finish().to_vec().into());
    pieces
}
