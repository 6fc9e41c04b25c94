//! Sends and receives frames on a stream, both at once.
//!
//! A broker that throttles a client stops reading from it, and says so in a response. A client that
//! finished each write before it read would never hear that.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};

use crate::security::Stream;

pub const MAX_FRAME_BYTES: usize = 256 << 20;
const LENGTH_BYTES: usize = 4;
/// The most buffers that one write takes.
const MAX_SLICES: usize = 64;

pub struct Socket {
    incoming: Incoming,
    outgoing: Outgoing,
}

/// What one call of [`Socket::advance`] has done.
pub enum Progress {
    /// Some bytes were read or written.
    Partial,
    /// A frame is complete. These are its bytes after the length.
    Frame(Bytes),
    /// The next frame claims to be longer than `MAX_FRAME_BYTES`.
    TooLong,
}

struct Incoming {
    stream: BufReader<ReadHalf<Stream>>,
    /// What has come of the next frame's length or, once that is known, of the rest.
    bytes: Vec<u8>,
    length: Option<usize>,
}

struct Outgoing {
    stream: WriteHalf<Stream>,
    unsent: VecDeque<Bytes>,
    /// Whether anything is yet to be written or flushed.
    is_busy: bool,
}

impl Socket {
    pub fn new(stream: Stream) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self {
            incoming: Incoming { stream: BufReader::new(reader), bytes: Vec::new(), length: None },
            outgoing: Outgoing { stream: writer, unsent: VecDeque::new(), is_busy: false },
        }
    }

    pub fn into_stream(self) -> Stream {
        self.incoming.stream.into_inner().unsplit(self.outgoing.stream)
    }

    /// Adds a frame's buffers to what [`Self::advance`] will write.
    pub fn queue(&mut self, frame: Vec<Bytes>) {
        self.outgoing.unsent.extend(frame.into_iter().filter(|piece| !piece.is_empty()));
        self.outgoing.is_busy = true;
    }

    /// Reads or writes once, whichever is possible first. Nothing is lost if this is cancelled.
    pub async fn advance(&mut self) -> io::Result<Progress> {
        tokio::select! {
            // The responses that a broker sent before it closed must not be lost to a failed write.
            biased;
            read = self.incoming.read() => read,
            written = self.outgoing.write(), if self.outgoing.is_busy => {
                written.map(|()| Progress::Partial)
            }
        }
    }
}

impl Incoming {
    async fn read(&mut self) -> io::Result<Progress> {
        let wanted = self.length.unwrap_or(LENGTH_BYTES);
        let missing = wanted - self.bytes.len();
        if missing > 0 && self.stream.read_buf(&mut (&mut self.bytes).limit(missing)).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        if self.bytes.len() < wanted {
            return Ok(Progress::Partial);
        }
        if self.length.take().is_some() {
            return Ok(Progress::Frame(std::mem::take(&mut self.bytes).into()));
        }
        let length = self.bytes.as_slice().get_u32() as usize;
        if length > MAX_FRAME_BYTES {
            return Ok(Progress::TooLong);
        }
        self.length = Some(length);
        self.bytes = Vec::with_capacity(length);
        Ok(Progress::Partial)
    }
}

impl Outgoing {
    async fn write(&mut self) -> io::Result<()> {
        if self.unsent.is_empty() {
            self.stream.flush().await?;
            self.is_busy = false;
            return Ok(());
        }
        let pieces = self.unsent.iter().take(MAX_SLICES);
        let slices: Vec<_> = pieces.map(|piece| IoSlice::new(piece)).collect();
        let mut written = self.stream.write_vectored(&slices).await?;
        if written == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        while let Some(piece) = self.unsent.pop_front_if(|piece| piece.len() <= written) {
            written -= piece.len();
        }
        if let Some(piece) = self.unsent.front_mut() {
            piece.advance(written);
        }
        Ok(())
    }
}
