//! A response that is made a piece at a time, as its client reads it. A client that does not read
//! holds a piece or two, and causes no more work.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{LocalBoxStream, unfold};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;

use super::connections::Activity;
use crate::base::memory::{Budget, Charge};
use crate::base::worker::Worker;

/// About the size of a piece as it is sent.
pub const PIECE_BYTES: usize = 64 << 10;

type Frames = LocalBoxStream<'static, Result<Frame<Bytes>, Infallible>>;
pub type Body = Either<Full<Bytes>, StreamBody<Frames>>;

pub struct Piece {
    pub bytes: Vec<u8>,
    pub is_last: bool,
}

/// What a response is made from.
pub trait PieceMaker: Send + 'static {
    fn next_piece(&mut self) -> Piece;
}

/// Where a response's pieces are made and counted.
pub struct Sender {
    /// A thread of low priority. It takes the pieces of all responses in turn, which bounds the CPU
    /// that scrapers can take.
    pub worker: Rc<Worker>,
    pub budget: Arc<Budget>,
    pub activity: Activity,
}

/// A piece, which counts against the budget until it has been written.
struct Unsent {
    bytes: Vec<u8>,
    _charge: Charge,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Sender {
    pub fn stream(self, maker: impl PieceMaker) -> Body {
        let frames = unfold((self, Some(maker)), async |(sender, maker)| {
            let mut maker = maker?;
            let (piece, maker) = sender.worker.execute(move || (maker.next_piece(), maker)).await;
            let Piece { mut bytes, is_last } = piece;
            bytes.shrink_to_fit();
            // It does not wait for the budget, or stalled clients could hold up the rest. The limit
            // on connections bounds these charges.
            let unsent = Unsent { _charge: sender.budget.charge(bytes.len()), bytes };
            sender.activity.note_progress();
            let frame = Frame::data(Bytes::from_owner(unsent));
            Some((Ok(frame), (sender, (!is_last).then_some(maker))))
        });
        Either::Right(StreamBody::new(frames.boxed_local()))
    }
}
