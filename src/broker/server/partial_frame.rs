//! Reads a frame that has only partly arrived. Its memory is held for as long as its client takes,
//! and a crowd of slow or broken clients must not be able to keep that from the others.
//!
//! While memory lasts, a frame's buffer *grows* with what has arrived, so a length that is only
//! declared costs little. Growing frames could all wait for each other for ever. So one that cannot
//! grow leaves its bytes to TCP, and waits in a *lane* for the memory of its whole length. Once it
//! has that, nothing stops it again: few are admitted, and those finish.
//!
//! Each lane is a use of memory of its own, so a frame waits only behind frames of its kind:
//!
//! | Lane | Frames |
//! |---|---|
//! | Proven | All of it is in the kernel already, or its connection has sent such a frame quickly |
//! | Quick | It has begun to arrive quickly |
//! | Large | The same, but a few like it would fill the quick lane |
//! | Slow | It is arriving slowly, or its connection's last frame did |
//!
//! A frame that falls behind ([`StallTimeout`]) while others wait for its lane moves to the slow
//! lane. If that is full, or if it falls far behind there, it is abandoned.
//!
//! For example, 300 writers on slow links fill the memory for growing frames, and then queue in the
//! slow lane. 2,000 clients that send half a frame and stop pass through the quick lane, for half a
//! second each. A producer that has been working all along has the proven lane to itself.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep, timeout};

use super::shared_stream::SharedStream;
use super::stall_timeout::{LONG_PATIENCE, SHORT_PATIENCE, StallTimeout};
use crate::base::memory::{Budget, Charge, Memory};

/// A frame with a batch of the default largest size. While memory is plentiful, that much is
/// allocated on the strength of the declared length alone.
const USUAL_BYTES: usize = (1 << 20) + (64 << 10);
/// A frame of more than the whole budget divided by this always takes the large lane. Each lane may
/// be exceeded by one frame, and this leaves only one that can be exceeded by much.
const HUGE_DIVISOR: usize = 8;
/// An unproven frame joins a lane only once this much of it waits in the kernel.
const EVIDENCE_BYTES: usize = 16 << 10;
/// Frames from this size on show how fast their connection is.
const TIMED_FROM_BYTES: usize = 64 << 10;
/// A frame is quick if it arrives at this rate, after a start of [`SLOW_START`].
const QUICK_BYTES_PER_SECOND: f64 = 1e6;
const SLOW_START: Duration = Duration::from_millis(100);
/// A frame that cannot grow looks again after the shortest pause, and then after longer ones.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How many times within its patience a silent frame is checked.
const CHECKS_PER_PATIENCE: u32 = 5;

/// Bytes from a client, which count against the budget until the last slice of them is dropped.
pub struct ChargedBuffer {
    pub bytes: Vec<u8>,
    pub charge: Charge,
}

impl AsRef<[u8]> for ChargedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// What a connection's frames have shown of its speed.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Pace {
    #[default]
    Unknown,
    /// Its frames have come quickly, and the largest of them had these `bytes`.
    Quick {
        bytes: usize,
    },
    Slow,
}

/// Why a frame will never be whole.
pub enum Abandoned {
    Disconnected,
    /// Its client has sent nothing for a long time.
    Silent,
    /// Its client has fallen behind while others wait for its memory.
    InTheWay {
        missing_bytes: usize,
    },
}

pub struct PartialFrame<'a> {
    input: &'a SharedStream,
    memory: &'a Memory,
    /// The connection's pace, which this frame brings up to date.
    pace: &'a mut Pace,
    len: usize,
    buffer: ChargedBuffer,
    /// The lane that has admitted the frame. It is `None` while the frame grows.
    lane: Option<&'a Arc<Budget>>,
    began: Instant,
    /// How long the frame has waited for its client, as opposed to memory or a busy shard.
    awaited: Duration,
    stall_timeout: StallTimeout,
}

impl<'a> PartialFrame<'a> {
    /// Starts a frame of `len` bytes, of which the `first` have been read.
    pub fn new(
        input: &'a SharedStream,
        memory: &'a Memory,
        pace: &'a mut Pace,
        len: usize,
        first: Bytes,
    ) -> Self {
        let budget = &memory.growing_frames;
        let charge = try_to_grow(budget, first.len(), len);
        let charge = charge.unwrap_or_else(|| budget.charge(first.len()));
        let mut bytes = Vec::with_capacity(charge.bytes());
        bytes.extend_from_slice(&first);
        Self {
            input,
            memory,
            pace,
            len,
            buffer: ChargedBuffer { bytes, charge },
            lane: None,
            began: Instant::now(),
            awaited: Duration::ZERO,
            stall_timeout: StallTimeout::new(len),
        }
    }

    /// Reads the rest of the frame.
    pub async fn finish(&mut self) -> Result<(), Abandoned> {
        loop {
            if self.buffer.bytes.len() == self.buffer.charge.bytes() {
                Box::pin(self.make_room()).await?;
            }
            let asked_at = Instant::now();
            let patience = if self.is_slow(0) { self.patience() } else { SHORT_PATIENCE };
            let check_after = patience / CHECKS_PER_PATIENCE;
            let room = self.buffer.charge.bytes() - self.buffer.bytes.len();
            let mut buffer = (&mut self.buffer.bytes).limit(room);
            let count = match timeout(check_after, self.input.read_buf(&mut buffer)).await {
                Ok(Ok(0) | Err(_)) => return Err(Abandoned::Disconnected),
                Ok(Ok(count)) => count,
                Err(_) => 0,
            };
            // A read that finds much waiting may only have been made late.
            if count < room.min(EVIDENCE_BYTES) {
                self.awaited += asked_at.elapsed();
            }
            if self.buffer.bytes.len() == self.len {
                self.note_pace();
                return Ok(());
            }
            self.stall_timeout.note(count);
            self.check_progress()?;
        }
    }

    pub fn into_buffer(self) -> ChargedBuffer {
        assert_eq!(self.buffer.bytes.len(), self.len);
        self.buffer
    }

    /// Waits until the full buffer can grow, or a lane admits the frame.
    async fn make_room(&mut self) -> Result<(), Abandoned> {
        let len = self.len;
        let read = self.buffer.bytes.len();
        let since = Instant::now();
        let awaited_before = self.awaited;
        let mut is_slow = *self.pace == Pace::Slow || self.is_slow(0);
        let mut pause = SHORTEST_PAUSE;
        let mut unread = 0;
        let mut joined: Option<&Arc<Budget>> = None;
        let mut admission = pin!(admission_to(None, len));
        let charge = loop {
            if let Some(charge) = try_to_grow(&self.memory.growing_frames, read, len) {
                break charge;
            }
            let earlier = std::mem::replace(&mut unread, self.input.unread_bytes().await);
            match (self.choose_lane(unread, is_slow), joined) {
                (Some(lane), Some(joined)) if Arc::ptr_eq(lane, joined) => {}
                (Some(lane), _) => {
                    joined = Some(lane);
                    admission.set(admission_to(joined, len));
                }
                // The kernel has room for more, so this wait is still the client's doing.
                (None, _) => {
                    self.awaited = awaited_before + since.elapsed();
                    is_slow |= self.is_slow(unread);
                    self.stall_timeout.note(unread.saturating_sub(earlier));
                    self.check_progress()?;
                }
            }
            tokio::select! {
                biased;
                charge = &mut admission => {
                    self.lane = joined;
                    break charge;
                }
                () = sleep(pause) => pause = LONGEST_PAUSE.min(2 * pause),
            }
        };
        if joined.is_some() {
            self.stall_timeout = StallTimeout::new(len);
        }
        self.buffer.bytes.reserve_exact(charge.bytes() - read);
        self.buffer.charge = charge;
        Ok(())
    }

    /// The frame's lane, or `None` if too little waits in the kernel to show that it is coming.
    fn choose_lane(&self, unread: usize, is_slow: bool) -> Option<&'a Arc<Budget>> {
        let Memory { proven_frames, quick_frames, large_frames, slow_frames, .. } = self.memory;
        let has_arrived = self.buffer.bytes.len() + unread >= self.len;
        let is_proven =
            has_arrived || matches!(*self.pace, Pace::Quick { bytes } if self.len <= 2 * bytes);
        if !is_proven && unread < EVIDENCE_BYTES {
            None
        } else if self.len > self.memory.whole() / HUGE_DIVISOR {
            Some(large_frames)
        } else if is_proven {
            Some(proven_frames)
        } else if is_slow {
            Some(slow_frames)
        } else if self.len > 2 * USUAL_BYTES {
            Some(large_frames)
        } else {
            Some(quick_frames)
        }
    }

    /// Fails if the client has gone silent, or has fallen behind while it is in others' way.
    fn check_progress(&mut self) -> Result<(), Abandoned> {
        if self.stall_timeout.is_silent() {
            return Err(Abandoned::Silent);
        }
        if !self.stall_timeout.is_behind_by(self.patience()) || !self.is_in_the_way() {
            return Ok(());
        }
        let in_the_way = Abandoned::InTheWay { missing_bytes: self.len - self.buffer.bytes.len() };
        if self.patience() == LONG_PATIENCE {
            return Err(in_the_way);
        }
        let slow_frames = &self.memory.slow_frames;
        self.buffer.charge = slow_frames.try_reserve(self.len).ok_or(in_the_way)?;
        self.lane = Some(slow_frames);
        Ok(())
    }

    fn patience(&self) -> Duration {
        let is_quick = self.lane.is_some_and(|lane| !Arc::ptr_eq(lane, &self.memory.slow_frames));
        if is_quick { SHORT_PATIENCE } else { LONG_PATIENCE }
    }

    fn is_in_the_way(&self) -> bool {
        match self.lane {
            Some(lane) => lane.is_wanted(),
            // Whoever waits in a lane could have grown instead.
            None => self.memory.lanes().iter().any(|lane| lane.is_wanted()),
        }
    }

    /// Whether a quick client would have sent more by now than has been read, and is `unread`.
    fn is_slow(&self, unread: usize) -> bool {
        self.awaited > quick_time(self.buffer.bytes.len() + unread)
    }

    /// While a frame waits, a slow client gets ahead and a quick one is held back. So a frame whose
    /// verdict depends on its wait leaves the connection's pace as it was.
    fn note_pace(&mut self) {
        if self.len < TIMED_FROM_BYTES {
            return;
        }
        if self.is_slow(0) {
            *self.pace = Pace::Slow;
        } else if self.began.elapsed() <= quick_time(self.len) {
            let earlier = if let Pace::Quick { bytes } = *self.pace { bytes } else { 0 };
            *self.pace = Pace::Quick { bytes: self.len.max(earlier) };
        }
    }
}

/// How long a quick client may take to send `bytes`.
fn quick_time(bytes: usize) -> Duration {
    SLOW_START + Duration::from_secs_f64(bytes as f64 / QUICK_BYTES_PER_SECOND)
}

/// Reserves the next buffer for a frame of `len` bytes, of which `read` have been read.
fn try_to_grow(budget: &Arc<Budget>, read: usize, len: usize) -> Option<Charge> {
    let ample = (4 * read).max(USUAL_BYTES).min(len);
    let frugal = (2 * read).max(EVIDENCE_BYTES).min(len);
    budget.try_reserve(if budget.can_spare(ample) { ample } else { frugal })
}

async fn admission_to(lane: Option<&Arc<Budget>>, len: usize) -> Charge {
    match lane {
        Some(lane) => lane.reserve(len).await,
        None => pending().await,
    }
}
