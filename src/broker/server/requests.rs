//! Reads a connection's requests, within the shard's memory budget. Each request is a *frame*: a
//! length of four bytes, and then that many bytes. `connection.rs` passes each frame to
//! `api::handle`.
//!
//! A frame's buffer grows with what has arrived rather than with what its length declares, unless
//! memory is plentiful. An idle connection holds no buffer.
//!
//! When the budget is used up, half-read frames could all wait for each other for ever. So a few at
//! a time get an *overdraft* from the budget's wait queue, which lets them finish beyond the limit.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};
use tokio::time::{Instant, sleep, timeout};

use super::replies::ReplyQueue;
use super::shared_stream::SharedStream;
use super::stall_timeout::StallTimeout;
use crate::base::memory::{Budget, Charge, MemoryPermit};
use crate::broker::api::{Context, MAX_LOGIN_BYTES};

const LENGTH_BYTES: usize = 4;
const SCRATCH_BYTES: usize = 32 << 10;
/// What a connection with nothing in progress may read even when memory has run out, so that
/// small requests get through a crowd of large ones.
const ALWAYS_READ_BYTES: usize = 2 << 10;
/// The most that is allocated on the strength of a frame's declared length alone. It holds a batch
/// of the default largest size.
const FIRST_ALLOCATION_BYTES: usize = (1 << 20) + (64 << 10);
/// How long a large frame may wait for memory. By then its client has given up, and trying a crowd
/// of stalled ones in turn would take minutes.
const LARGE_FRAME_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a frame may hold an overdraft behind earlier requests, while memory is short.
const QUEUED_OVERDRAFT_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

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
    #[error("its request has waited too long while memory is short; raise sapwood.memory.bytes")]
    MemoryTimeout,
    #[error(
        "a request declares {length} bytes, and the limit is {limit}. If this is a Kafka \
         client, raise socket.request.max.bytes and sapwood.memory.bytes"
    )]
    BadLength { length: i32, limit: usize },
    #[error("it sent a frame of {0} bytes before it had logged in; check its security.protocol")]
    LargeBeforeLogin(i32),
    #[error("it speaks TLS, and this listener does not; check its security.protocol")]
    Tls,
    #[error("it speaks HTTP; that is served at --metrics-listen")]
    Http,
}

/// Bytes from a client, which count against the budget until the last slice of them is dropped.
struct ChargedBuffer {
    bytes: Vec<u8>,
    charge: Charge,
    /// The permit with which this frame may exceed the budget, if it has needed one.
    overdraft: Option<MemoryPermit>,
}

impl ChargedBuffer {
    /// Makes room for `arrived` bytes of a frame of `len`, and for more if they can be had.
    fn grow(&mut self, arrived: usize, len: usize, budget: &Budget) {
        let free = budget.limit().saturating_sub(budget.used());
        let up_front = if free > budget.limit() / 2 { FIRST_ALLOCATION_BYTES } else { 0 };
        let allowed =
            (4 * arrived).max(up_front).min(arrived + free).max(arrived + ALWAYS_READ_BYTES);
        let wanted = if self.overdraft.is_some() { len } else { allowed.min(len) };
        let before = self.bytes.capacity();
        self.bytes.reserve_exact(wanted - self.bytes.len());
        self.charge.grow(self.bytes.capacity() - before);
    }
}

impl AsRef<[u8]> for ChargedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub struct RequestReader<'a> {
    input: &'a SharedStream,
    /// Bytes that have been read from the socket, and not yet returned as a frame.
    ahead: Bytes,
    budget: &'a Arc<Budget>,
    cx: &'a Context,
    replies: &'a ReplyQueue,
    /// Whether the frame that was returned last holds an overdraft.
    is_overdrawn: bool,
}

impl<'a> RequestReader<'a> {
    pub fn new(input: &'a SharedStream, cx: &'a Context, replies: &'a ReplyQueue) -> Self {
        let budget = &cx.shard.memory.requests;
        Self { input, ahead: Bytes::new(), budget, cx, replies, is_overdrawn: false }
    }

    /// Returns the next frame, without its length.
    pub async fn next(&mut self) -> Result<Bytes, ReadError> {
        self.is_overdrawn = false;
        // Decoding takes memory too, so even a frame that has been read waits for room.
        while !self.budget.has_room() && self.replies.unanswered() > 0 {
            let _ = timeout(POLL_INTERVAL, self.budget.room()).await;
        }
        while self.ahead.len() < LENGTH_BYTES {
            match timeout(self.cx.config.idle_timeout, self.read_ahead()).await {
                Ok(read) => read?,
                Err(_) if self.replies.unanswered() > 0 => {}
                Err(_) => return Err(ReadError::Disconnected),
            }
        }
        let length = self.ahead.get_i32();
        let len = self.check_length(length)?;
        match len.cmp(&self.ahead.len()) {
            Ordering::Less => Ok(self.ahead.split_to(len)),
            // Nothing is left behind, so that an idle connection holds no buffer.
            Ordering::Equal => Ok(std::mem::take(&mut self.ahead)),
            Ordering::Greater => self.read_rest(len).await,
        }
    }

    /// Checks a frame's declared length. The limit is far lower until the client has logged in.
    fn check_length(&self, length: i32) -> Result<usize, ReadError> {
        let is_logged_in = self.cx.login.has_succeeded();
        let largest =
            self.cx.config.max_request_bytes.min(self.cx.shard.memory.max_request_bytes());
        let limit = if is_logged_in { largest } else { MAX_LOGIN_BYTES };
        usize::try_from(length).ok().filter(|len| *len <= limit).ok_or(match length.to_be_bytes() {
            // These are the first bytes of a TLS handshake.
            [0x16, 3, ..] => ReadError::Tls,
            [b'G', b'E', b'T', b' '] => ReadError::Http,
            _ if is_logged_in => ReadError::BadLength { length, limit },
            _ => ReadError::LargeBeforeLogin(length),
        })
    }

    /// If the last frame holds an overdraft, waits until the requests before it have been answered.
    ///
    /// Those may be long polls, and a client may not keep an overdraft from others for that long.
    /// So this fails if the wait goes on while memory is short.
    pub async fn wait_while_overdrawn(&mut self) -> Result<(), ReadError> {
        let queued_at = self.is_overdrawn.then(Instant::now);
        while let Some(since) = queued_at.filter(|_| self.replies.unanswered() > 1) {
            if since.elapsed() > QUEUED_OVERDRAFT_TIMEOUT && !self.budget.has_room() {
                return Err(ReadError::MemoryTimeout);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Appends whatever has arrived to `ahead`. That may be many small frames.
    async fn read_ahead(&mut self) -> Result<(), ReadError> {
        let bytes = poll_fn(|task| {
            SCRATCH.with_borrow_mut(|scratch| {
                let most = if self.budget.has_room() { SCRATCH_BYTES } else { ALWAYS_READ_BYTES };
                let mut buf = ReadBuf::new(&mut scratch[..most]);
                let read = ready!(Pin::new(&mut self.input).poll_read(task, &mut buf));
                let arrived = read.is_ok() && !buf.filled().is_empty();
                Poll::Ready(arrived.then(|| [&self.ahead[..], buf.filled()].concat()))
            })
        });
        let bytes = bytes.await.ok_or(ReadError::Disconnected)?;
        let charge = self.budget.charge(bytes.len());
        self.ahead = Bytes::from_owner(ChargedBuffer { bytes, charge, overdraft: None });
        Ok(())
    }

    /// Reads the rest of a frame of `len` bytes, whose first bytes are all of `ahead`.
    async fn read_rest(&mut self, len: usize) -> Result<Bytes, ReadError> {
        let budget = self.budget;
        let mut frame =
            ChargedBuffer { bytes: Vec::new(), charge: budget.charge(0), overdraft: None };
        frame.grow(self.ahead.len(), len, budget);
        frame.bytes.extend_from_slice(&std::mem::take(&mut self.ahead));
        let mut stall_timeout = StallTimeout::new(budget, len);
        let mut permit = pin!(budget.wait_queue.acquire(len));
        while frame.bytes.len() < len {
            let had = frame.bytes.len();
            if had == frame.bytes.capacity() && !budget.has_room() {
                // Wait for memory only once there is something to read. Otherwise a stalled client
                // would seem to be waiting for us, and would never time out.
                if timeout(StallTimeout::CHECK_EVERY, self.input.readable()).await.is_err() {
                    if stall_timeout.has_expired(0) {
                        return Err(ReadError::Stalled);
                    }
                    continue;
                }
                tokio::select! {
                    biased;
                    permit = &mut permit => frame.overdraft = Some(permit),
                    () = budget.room() => {}
                    () = sleep(LARGE_FRAME_TIMEOUT), if len > FIRST_ALLOCATION_BYTES => {
                        return Err(ReadError::MemoryTimeout);
                    }
                }
                // That wait was not the client's fault, so its timeout starts again.
                stall_timeout = StallTimeout::new(budget, len);
            }
            if had == frame.bytes.capacity() {
                frame.grow(had, len, budget);
            }
            let mut room = (&mut frame.bytes).limit(len - had);
            let read = timeout(StallTimeout::CHECK_EVERY, self.input.read_buf(&mut room));
            let count = match read.await {
                Ok(Ok(0) | Err(_)) => return Err(ReadError::Disconnected),
                Ok(Ok(count)) => count,
                Err(_) => 0,
            };
            if had + count < len && stall_timeout.has_expired(count) {
                return Err(ReadError::Stalled);
            }
        }
        self.is_overdrawn = frame.overdraft.is_some();
        Ok(Bytes::from_owner(frame))
    }
}
