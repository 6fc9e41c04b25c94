//! Reads a connection's requests, within the memory budget. Each request is a *frame*: a length of
//! four bytes, and then that many bytes. `connection.rs` passes each frame to `api::handle`.
//!
//! One read often brings many small frames. A frame that it brings only part of goes on in
//! `partial_frame.rs`. An idle connection holds no buffer.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::timeout;

use super::partial_frame::{Abandoned, ChargedBuffer, Pace, PartialFrame};
use super::replies::ReplyQueue;
use super::shared_stream::SharedStream;
use super::stall_timeout::LONGEST_SILENCE;
use crate::base::memory::Memory;
use crate::broker::api::{Context, MAX_LOGIN_BYTES};

const LENGTH_BYTES: usize = 4;
const SCRATCH_BYTES: usize = 32 << 10;
/// What a connection with nothing in progress may read even when memory has run out, so that
/// small requests get through a crowd of large ones.
const ALWAYS_READ_BYTES: usize = 2 << 10;
/// What a connection's queued requests may hold even when small requests have no room. A producer
/// then keeps its few requests in progress beside any number of consumers' long polls.
const ALWAYS_QUEUED_BYTES: usize = 4 << 10;
/// How often a connection that may not queue a request looks whether memory can be spared again.
const RECHECK_EVERY: Duration = Duration::from_millis(250);

thread_local! {
    /// The shard's one buffer for reads of unknown size, so that a waiting connection needs none.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; SCRATCH_BYTES]);
}

/// Why no more requests can be read. In each text, "it" is the client.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the client has gone, or has been idle for connections.max.idle.ms")]
    Disconnected,
    #[error("it is too slow in sending a request")]
    Stalled,
    #[error(
        "a request declares {length} bytes, and the limit is {limit}. If this is a Kafka \
         client, raise socket.request.max.bytes, and sapwood.memory.bytes to twice that"
    )]
    BadLength { length: i32, limit: usize },
    #[error("it sent a frame of {0} bytes before it had logged in; check its security.protocol")]
    LargeBeforeLogin(i32),
    #[error("it speaks TLS, and this listener does not; check its security.protocol")]
    Tls,
    #[error("it speaks HTTP; that is served at --metrics-listen")]
    Http,
}

pub struct RequestReader<'a> {
    input: &'a SharedStream,
    /// Bytes that have been read from the socket, and not yet returned as a frame.
    ahead: Bytes,
    memory: &'a Memory,
    cx: &'a Context,
    replies: &'a ReplyQueue,
    pace: Pace,
}

impl<'a> RequestReader<'a> {
    pub fn new(input: &'a SharedStream, cx: &'a Context, replies: &'a ReplyQueue) -> Self {
        let memory = &cx.shard.memory;
        Self { input, ahead: Bytes::new(), memory, cx, replies, pace: Pace::Unknown }
    }

    /// Returns the next frame, without its length.
    pub async fn next(&mut self) -> Result<Bytes, ReadError> {
        while self.ahead.len() < LENGTH_BYTES {
            match timeout(self.cx.config.idle_timeout, self.read_ahead()).await {
                Ok(read) => read?,
                Err(_) if self.replies.unanswered() > 0 => {}
                Err(_) => return Err(ReadError::Disconnected),
            }
        }
        let length = self.ahead.get_i32();
        let len = self.check_length(length)?;
        while self.replies.unanswered() > 0 && !self.may_queue(len) {
            let _ = timeout(RECHECK_EVERY, self.replies.next_answer()).await;
        }
        match len.cmp(&self.ahead.len()) {
            Ordering::Less => Ok(self.ahead.split_to(len)),
            // Nothing is left behind, so that an idle connection holds no buffer.
            Ordering::Equal => Ok(std::mem::take(&mut self.ahead)),
            Ordering::Greater => self.read_rest(len).await,
        }
    }

    /// Whether a request of `len` bytes may be taken on that has to wait for earlier ones. Their
    /// client can draw that out, so such requests leave half of the memory to those that are first.
    fn may_queue(&self, len: usize) -> bool {
        let Memory { small_requests, requests, .. } = self.memory;
        // A rebalance can take minutes, and a shortage of memory does not end it as it does a poll.
        let may_be_stuck = len > ALWAYS_READ_BYTES && self.cx.is_rebalancing();
        !may_be_stuck
            && requests.can_spare(0)
            && (small_requests.has_room() || self.replies.waiting_bytes() < ALWAYS_QUEUED_BYTES)
    }

    /// Checks a frame's declared length. The limit is far lower until the client has logged in.
    fn check_length(&self, length: i32) -> Result<usize, ReadError> {
        let is_logged_in = self.cx.login.has_succeeded();
        // A batch is in its request and in its tail at once.
        let largest = self.cx.config.max_request_bytes.min(self.memory.whole() / 2);
        let limit = if is_logged_in { largest } else { MAX_LOGIN_BYTES };
        usize::try_from(length).ok().filter(|len| *len <= limit).ok_or(match length.to_be_bytes() {
            // These are the first bytes of a TLS handshake.
            [0x16, 3, ..] => ReadError::Tls,
            [b'G', b'E', b'T', b' '] => ReadError::Http,
            _ if is_logged_in => ReadError::BadLength { length, limit },
            _ => ReadError::LargeBeforeLogin(length),
        })
    }

    /// Appends whatever has arrived to `ahead`. That may be many small frames.
    async fn read_ahead(&mut self) -> Result<(), ReadError> {
        let bytes = poll_fn(|task| {
            SCRATCH.with_borrow_mut(|scratch| {
                let Memory { small_requests, growing_frames, .. } = self.memory;
                let has_room = small_requests.has_room() && growing_frames.has_room();
                let most = if has_room { SCRATCH_BYTES } else { ALWAYS_READ_BYTES };
                let mut buf = ReadBuf::new(&mut scratch[..most]);
                let read = ready!(Pin::new(&mut self.input).poll_read(task, &mut buf));
                let arrived = read.is_ok() && !buf.filled().is_empty();
                Poll::Ready(arrived.then(|| [&self.ahead[..], buf.filled()].concat()))
            })
        });
        let bytes = bytes.await.ok_or(ReadError::Disconnected)?;
        let charge = self.memory.small_requests.charge(bytes.len());
        self.ahead = Bytes::from_owner(ChargedBuffer { bytes, charge });
        Ok(())
    }

    /// Reads the rest of a frame of `len` bytes, whose first bytes are all of `ahead`.
    async fn read_rest(&mut self, len: usize) -> Result<Bytes, ReadError> {
        let first = std::mem::take(&mut self.ahead);
        let mut frame = PartialFrame::new(self.input, self.memory, &mut self.pace, len, first);
        if let Err(why) = frame.finish().await {
            drop(frame);
            return Err(Box::pin(self.give_up(why)).await);
        }
        let mut frame = frame.into_buffer();
        // Decoding takes memory too, and follows at once.
        let requests = &self.memory.requests;
        if len > ALWAYS_READ_BYTES {
            requests.room().await;
        }
        // A frame for which requests have no room keeps its place, and so holds back later frames.
        if let Some(charge) = requests.try_reserve(len) {
            frame.charge = charge;
        }
        Ok(Bytes::from_owner(frame))
    }

    /// Waits until the client of an abandoned frame is to be closed.
    ///
    /// One that was in the way is closed only when it goes on sending, so that it can try again, or
    /// after the longest silence. A crowd of broken clients would otherwise be back at once.
    async fn give_up(&mut self, why: Abandoned) -> ReadError {
        let mut awaited_bytes = match why {
            Abandoned::Disconnected => return ReadError::Disconnected,
            Abandoned::Silent => return ReadError::Stalled,
            Abandoned::InTheWay { missing_bytes } => missing_bytes.min(SCRATCH_BYTES),
        };
        let goes_on = async {
            while awaited_bytes > 0 && self.read_ahead().await.is_ok() {
                awaited_bytes = awaited_bytes.saturating_sub(std::mem::take(&mut self.ahead).len());
            }
        };
        let _ = timeout(LONGEST_SILENCE, goes_on).await;
        ReadError::Stalled
    }
}
