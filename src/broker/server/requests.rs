//! Reading a connection's frames inside the shard's memory budget.
//!
//! A frame's buffer grows with what has arrived, not with what is declared, unless memory is
//! plentiful. An idle connection holds none.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};
use tokio::time::{Instant, sleep, timeout};

use super::half::Half;
use super::stall_timeout::StallTimeout;
use crate::base::memory::{Budget, Charge, Turn};
use crate::broker::api::{Context, MAX_LOGIN_BYTES};

const LENGTH_BYTES: usize = 4;
const SCRATCH_BYTES: usize = 32 << 10;
/// What a connection with nothing in progress may read even when memory has run out, so that
/// small requests get through a crowd of large ones.
const ALWAYS_READ_BYTES: usize = 2 << 10;
/// The most that is allocated on a frame's word alone. It holds a default largest batch.
const FIRST_ALLOCATION_BYTES: usize = (1 << 20) + (64 << 10);
/// By then its client has given up. A crowd of stalled ones would take minutes to try in turn.
const LARGE_FRAMES_WAIT: Duration = Duration::from_secs(30);
const QUEUED_OVERDRAFTS_WAIT: Duration = Duration::from_secs(2);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(5);

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; SCRATCH_BYTES]);
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the client has gone, or has been idle for connections.max.idle.ms")]
    Gone,
    #[error("it is too slow in sending a request")]
    Stalled,
    #[error("its request has waited too long while memory is short; raise sapwood.memory.bytes")]
    CrowdedOut,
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

/// Bytes from a client, with what they hold of the budget.
struct Received {
    bytes: Vec<u8>,
    charge: Charge,
    /// A few frames may pass the budget. Otherwise half-read ones could all wait for ever.
    overdraft: Option<Turn>,
}

impl Received {
    /// Makes room for `arrived` bytes of a frame of `len`, and for more if they can be had.
    fn grow(&mut self, arrived: usize, len: usize, budget: &Budget) {
        let free = budget.limit().saturating_sub(budget.used());
        let on_trust = if free > budget.limit() / 2 { FIRST_ALLOCATION_BYTES } else { 0 };
        let wanted = match self.overdraft {
            Some(_) => len,
            None => {
                (4 * arrived).max(on_trust).min(arrived + free).max(arrived + ALWAYS_READ_BYTES)
            }
        };
        let before = self.bytes.capacity();
        self.bytes.reserve_exact(wanted.min(len) - self.bytes.len());
        self.charge.grow(self.bytes.capacity() - before);
    }
}

impl AsRef<[u8]> for Received {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub struct Requests<'a> {
    input: Half<'a>,
    /// Read, and not yet given out.
    ahead: Bytes,
    budget: &'a Arc<Budget>,
    cx: &'a Context,
    limit: usize,
    idle_timeout: Duration,
    unanswered: &'a Cell<usize>,
    /// The last frame has passed the budget.
    is_overdrawn: bool,
}

impl<'a> Requests<'a> {
    pub fn new(input: Half<'a>, cx: &'a Context, unanswered: &'a Cell<usize>) -> Self {
        Self {
            input,
            ahead: Bytes::new(),
            budget: &cx.shard.memory.requests,
            cx,
            limit: cx.config.max_request_bytes.min(cx.shard.memory.largest_request()),
            idle_timeout: cx.config.idle_timeout,
            unanswered,
            is_overdrawn: false,
        }
    }

    /// The next frame, less its length.
    pub async fn next(&mut self) -> Result<Bytes, ReadError> {
        self.is_overdrawn = false;
        // Decoding takes memory too, so even a frame that has been read waits for room.
        while !self.budget.has_room() && self.unanswered.get() > 0 {
            let _ = timeout(LOOK_AGAIN_AFTER, self.budget.room()).await;
        }
        while self.ahead.len() < LENGTH_BYTES {
            match timeout(self.idle_timeout, self.read_ahead()).await {
                Ok(read) => read?,
                Err(_) if self.unanswered.get() > 0 => {}
                Err(_) => return Err(ReadError::Gone),
            }
        }
        let length = self.ahead.get_i32();
        let len = self.check(length)?;
        match len < self.ahead.len() {
            true => Ok(self.ahead.split_to(len)),
            false if len == self.ahead.len() => Ok(std::mem::take(&mut self.ahead)),
            false => self.read_rest(len).await,
        }
    }

    fn check(&self, length: i32) -> Result<usize, ReadError> {
        let is_in = self.cx.login.has_succeeded();
        let limit = if is_in { self.limit } else { MAX_LOGIN_BYTES };
        usize::try_from(length).ok().filter(|len| *len <= limit).ok_or(match length.to_be_bytes() {
            [0x16, 3, ..] => ReadError::Tls,
            [b'G', b'E', b'T', b' '] => ReadError::Http,
            _ if is_in => ReadError::BadLength { length, limit },
            _ => ReadError::LargeBeforeLogin(length),
        })
    }

    /// For a frame that is kept until the requests before it are answered. Those may be long polls,
    /// and an overdraft is not the client's to hold meanwhile.
    pub async fn see_last_begun(&mut self) -> Result<(), ReadError> {
        let queued_at = self.is_overdrawn.then(Instant::now);
        while let Some(since) = queued_at.filter(|_| self.unanswered.get() > 1) {
            if since.elapsed() > QUEUED_OVERDRAFTS_WAIT && !self.budget.has_room() {
                return Err(ReadError::CrowdedOut);
            }
            sleep(LOOK_AGAIN_AFTER).await;
        }
        Ok(())
    }

    /// Takes whatever has arrived, which may be many small frames.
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
        let bytes = bytes.await.ok_or(ReadError::Gone)?;
        let charge = self.budget.charge(bytes.len());
        self.ahead = Bytes::from_owner(Received { bytes, charge, overdraft: None });
        Ok(())
    }

    /// Reads a frame of `len` bytes that begins with all that is ahead.
    async fn read_rest(&mut self, len: usize) -> Result<Bytes, ReadError> {
        let budget = self.budget;
        let mut frame = Received { bytes: Vec::new(), charge: budget.charge(0), overdraft: None };
        frame.grow(self.ahead.len(), len, budget);
        frame.bytes.extend_from_slice(&std::mem::take(&mut self.ahead));
        let mut patience = StallTimeout::new(budget, len);
        let mut turn = pin!(budget.turnstile.enter(len));
        while frame.bytes.len() < len {
            let (had, missing) = (frame.bytes.len(), len - frame.bytes.len());
            if had == frame.bytes.capacity() && !budget.has_room() {
                // One that has nothing more to say would otherwise pass for waiting on us.
                if timeout(StallTimeout::LOOK_EVERY, self.input.readable()).await.is_err() {
                    match patience.is_spent(0) {
                        true => return Err(ReadError::Stalled),
                        false => continue,
                    }
                }
                tokio::select! {
                    biased;
                    turn = &mut turn => frame.overdraft = Some(turn),
                    () = budget.room() => {}
                    () = sleep(LARGE_FRAMES_WAIT), if len > FIRST_ALLOCATION_BYTES => {
                        return Err(ReadError::CrowdedOut);
                    }
                }
                // That wait was not the client's doing.
                patience = StallTimeout::new(budget, len);
            }
            if had == frame.bytes.capacity() {
                frame.grow(had, len, budget);
            }
            let mut room = (&mut frame.bytes).limit(missing);
            let count =
                match timeout(StallTimeout::LOOK_EVERY, self.input.read_buf(&mut room)).await {
                    Ok(Ok(0) | Err(_)) => return Err(ReadError::Gone),
                    Ok(Ok(count)) => count,
                    Err(_) => 0,
                };
            if count < missing && patience.is_spent(count) {
                return Err(ReadError::Stalled);
            }
        }
        self.is_overdrawn = frame.overdraft.is_some();
        Ok(Bytes::from_owner(frame))
    }
}
