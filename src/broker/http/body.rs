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
/// A longer piece is handed over in parts, so that its client is seen to make progress.
const MAX_FRAME_BYTES: usize = 2 * PIECE_BYTES;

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
        let start = (self, Some(maker), Bytes::new());
        let frames = unfold(start, async |(sender, mut maker, mut rest)| {
            if rest.is_empty() {
                (rest, maker) = sender.next_piece(maker?).await;
            }
            sender.activity.note_progress();
            let frame = Frame::data(rest.split_to(rest.len().min(MAX_FRAME_BYTES)));
            Some((Ok(frame), (sender, maker, rest)))
        });
        Either::Right(StreamBody::new(frames.boxed_local()))
    }

    /// Returns the piece, and its maker unless it was the last.
    async fn next_piece<M: PieceMaker>(&self, mut maker: M) -> (Bytes, Option<M>) {
        let making = self.worker.execute(move || (maker.next_piece(), maker));
        let (Piece { mut bytes, is_last }, maker) = self.activity.wait_for_broker(making).await;
        bytes.shrink_to_fit();
        // It does not wait for the budget, or stalled clients could hold up the rest. The limit on
        // connections bounds these charges.
        let unsent = Unsent { _charge: self.budget.charge(bytes.len()), bytes };
        (Bytes::from_owner(unsent), (!is_last).then_some(maker))
    }
}
