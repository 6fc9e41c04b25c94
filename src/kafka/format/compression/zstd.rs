//! The zstd codec. A stream may have one frame or several.
//!
//! ```text
//! magic u32, descriptor u8, [window u8], [dictionary id], [content size]
//! for each block: 3 bytes with its size, its kind and whether it is the last; its bytes
//! [checksum u32]
//! ```
//!
//! The library allocates the window that a frame declares, and a client that streams declares the
//! same for every batch: 2 MiB at Java's default level, and 128 MiB at its highest. But no copy can
//! reach back beyond the frame's start. So the library is shown a header whose window is only as
//! large as the frame's blocks can fill.

use bytes::Buf;
use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective::{ZSTD_e_continue, ZSTD_e_end};
use zstd::zstd_safe::{
    self, CCtx, CParameter, DCtx, FrameHeaderStatus, InBuffer, OutBuffer, ResetDirective,
};

use super::DecompressError::{self, Undecodable};
use super::buffer::Buffer;
use super::{Framing, STEP_BYTES, Step};

const MAGIC: [u8; 4] = 0xFD2F_B528_u32.to_le_bytes();
const MAX_HEADER_BYTES: usize = 18;
const DESCRIPTOR_AT: usize = 4;
const WINDOW_AT: usize = 5;
/// A bit of a frame's descriptor. When it is set, the frame's window is its content's size.
const SINGLE_SEGMENT: u8 = 1 << 5;
const MAX_BLOCK_BYTES: usize = 128 << 10;
/// How a frame names a window of one block. A smaller one would lower the limit on its blocks too.
const ONE_BLOCK_WINDOW: u8 = (17 - 10) << 3;
/// The largest window that a streaming decoder takes by default.
const MAX_WINDOW_BYTES: usize = 128 << 20;
/// What a decoder takes besides its window: its tables, a block of input and two of output.
const DECODER_BYTES: usize = (128 << 10) + 3 * MAX_BLOCK_BYTES;
/// A frame with more blocks than this is not measured, and gets the window that it declares.
const MAX_MEASURED_BLOCKS: usize = 4096;

/// The most that a stream which Java can read needs.
pub const MAX_MEMORY_BYTES: usize = MAX_WINDOW_BYTES + DECODER_BYTES;

/// The most memory that a frame of `stream` needs.
pub fn memory_needed(mut stream: &[u8]) -> usize {
    let mut most = DECODER_BYTES;
    loop {
        most = most.max(FrameHeader::fitted(stream).map_or(0, |header| header.memory_bytes()));
        let Ok(frame_bytes) = zstd_safe::find_frame_compressed_size(stream) else { return most };
        stream = &stream[frame_bytes..];
    }
}

/// A frame's header, as the library is shown it.
struct FrameHeader {
    bytes: [u8; MAX_HEADER_BYTES],
    length: usize,
    window_bytes: usize,
    content_bytes: Option<usize>,
    /// Whether the frame declares more than the largest window. Other readers take such a frame
    /// only if it states its size and all of it fits their buffer.
    is_oversized: bool,
    /// Whether there may be so much content that the library has to overwrite the oldest.
    may_outgrow_window: bool,
}

impl FrameHeader {
    /// Reads the header at the front of `stream`, and narrows its window. Returns `None` for a
    /// skippable frame and for a header that is not sound, which the library deals with by itself.
    fn fitted(stream: &[u8]) -> Option<Self> {
        let Ok(FrameHeaderStatus::Complete(parsed)) = zstd_safe::get_frame_header(stream) else {
            return None;
        };
        if !stream.starts_with(&MAGIC) {
            return None;
        }
        let length = parsed.headerSize as usize;
        let declared = parsed.windowSize as usize;
        let is_sized = parsed.frameContentSize != zstd_safe::CONTENTSIZE_UNKNOWN;
        let content_bytes = is_sized.then_some(parsed.frameContentSize as usize);
        let is_oversized = declared > MAX_WINDOW_BYTES;
        let mut bytes = [0; MAX_HEADER_BYTES];
        bytes[..length].copy_from_slice(&stream[..length]);
        let mut window_bytes = declared;
        let block_bytes = declared.min(MAX_BLOCK_BYTES);
        let needed = content_bytes.or_else(|| most_content(&stream[length..], block_bytes));
        if bytes[DESCRIPTOR_AT] & SINGLE_SEGMENT == 0 && (is_sized || !is_oversized) {
            let is_enough = |code: &u8| needed.is_some_and(|needed| window_of(*code) >= needed);
            if let Some(code) = (ONE_BLOCK_WINDOW..bytes[WINDOW_AT]).find(is_enough) {
                bytes[WINDOW_AT] = code;
                window_bytes = window_of(code);
            }
        }
        let may_outgrow_window =
            needed.is_none_or(|needed| needed.saturating_sub(block_bytes) > window_bytes);
        Some(Self { bytes, length, window_bytes, content_bytes, is_oversized, may_outgrow_window })
    }

    fn memory_bytes(&self) -> usize {
        // The library refuses a larger window before it allocates anything.
        DECODER_BYTES + if self.window_bytes > MAX_WINDOW_BYTES { 0 } else { self.window_bytes }
    }
}

/// The size of the window that a header names with `code`: a power of two, and eighths of that.
fn window_of(code: u8) -> usize {
    let base = 1 << (10 + (code >> 3));
    base + base / 8 * usize::from(code & 0b111)
}

/// The most that a frame's `blocks` can expand to, going by their headers.
fn most_content(mut blocks: &[u8], max_block_bytes: usize) -> Option<usize> {
    let mut most = 0;
    for _ in 0..MAX_MEASURED_BLOCKS {
        let Ok(header) = blocks.try_get_uint_le(3) else { return Some(most) };
        let size = (header >> 3) as usize;
        // A block is stored as it is, or is one byte repeated, or is compressed.
        let (stored_bytes, content_bytes) = match header >> 1 & 0b11 {
            0 => (size, size),
            1 => (1, size),
            _ => (size, max_block_bytes),
        };
        most += content_bytes;
        blocks = blocks.get(stored_bytes..).filter(|_| header & 1 == 0).unwrap_or_default();
    }
    None
}

/// Keeps the library's context from one batch to the next.
#[derive(Default)]
pub struct Decoder {
    context: Option<DCtx<'static>>,
    /// The largest window that the context has had, and the largest before this stream.
    largest_window_bytes: usize,
    inherited_window_bytes: usize,
    /// The frame that is being read, or `None` between frames.
    frame: Option<OpenFrame>,
    /// Whether an earlier frame of the stream had any content.
    has_yielded: bool,
    framing: Framing,
}

#[derive(Default)]
struct OpenFrame {
    expected_bytes: Option<usize>,
    yielded_bytes: usize,
}

impl Decoder {
    pub fn reset(&mut self) {
        *self = Self {
            context: self.context.take(),
            largest_window_bytes: self.largest_window_bytes,
            inherited_window_bytes: self.largest_window_bytes,
            ..Self::default()
        };
    }

    pub fn memory_bytes(&self) -> usize {
        self.context.as_ref().map_or(0, DCtx::sizeof)
    }

    pub fn step(&mut self, rest: &mut &[u8], out: &mut Buffer) -> Step {
        let mut frame = match self.frame.take() {
            Some(frame) => frame,
            None if rest.is_empty() => return Ok(Some(self.framing)),
            None => self.begin_frame(rest, out)?,
        };
        let mut input = InBuffer::around(&rest[..rest.len().min(2 * MAX_BLOCK_BYTES)]);
        let mut output = OutBuffer::around(out.room(STEP_BYTES)?);
        let context = self.context.get_or_insert_default();
        let wanted = context.decompress_stream(&mut output, &mut input).map_err(|_| Undecodable)?;
        let read = input.pos();
        let written = output.pos();
        rest.advance(read);
        out.commit(written);
        frame.yielded_bytes += written;
        if wanted == 0 {
            self.has_yielded |= frame.yielded_bytes > 0;
            let is_whole = frame.expected_bytes.is_none_or(|size| size == frame.yielded_bytes);
            return if is_whole { Ok(None) } else { Err(Undecodable) };
        }
        if read + written == 0 {
            // Java ignores a further frame that ends before it has yielded anything.
            let is_ignored = self.has_yielded && frame.yielded_bytes == 0;
            return if is_ignored { Ok(Some(Framing::Tolerated)) } else { Err(Undecodable) };
        }
        self.frame = Some(frame);
        Ok(None)
    }

    fn begin_frame(
        &mut self,
        rest: &mut &[u8],
        out: &Buffer,
    ) -> Result<OpenFrame, DecompressError> {
        let header = FrameHeader::fitted(rest);
        if let Some(header) = &header {
            out.check_memory(header.memory_bytes())?;
            self.prepare_window(header);
        }
        let context = self.context.get_or_insert_default();
        // The last batch may have been left in the middle of a frame.
        context.reset(ResetDirective::SessionOnly).map_err(|_| Undecodable)?;
        let Some(header) = header else { return Ok(OpenFrame::default()) };
        let mut input = InBuffer::around(&header.bytes[..header.length]);
        let nowhere: &mut [u8] = &mut [];
        let started = context.decompress_stream(&mut OutBuffer::around(nowhere), &mut input);
        started.map_err(|_| Undecodable)?;
        rest.advance(header.length);
        if header.is_oversized {
            self.framing = Framing::Tolerated;
        }
        Ok(OpenFrame { expected_bytes: header.content_bytes, yielded_bytes: 0 })
    }

    /// The library lets a copy reach as far back as its buffer does, and keeps the buffer of an
    /// earlier batch. Java's consumer has a new one for each batch, so it could not read a frame
    /// that relies on that. Such a frame gets a new context here too.
    fn prepare_window(&mut self, header: &FrameHeader) {
        if header.may_outgrow_window && header.window_bytes < self.inherited_window_bytes {
            self.context = None;
            self.largest_window_bytes = 0;
            self.inherited_window_bytes = 0;
        }
        self.largest_window_bytes = self.largest_window_bytes.max(header.window_bytes);
    }
}

/// What a compression level takes, for a large input.
pub struct Effort {
    window_bytes: usize,
    table_bytes: usize,
    /// The time for each byte, where decompressing takes about 1.
    pub cost: usize,
}

impl Effort {
    pub fn of(level: i32) -> Self {
        let (window_mib, table_mib, cost) = match level {
            ..=3 => (2, 1, 4),
            4..=8 => (2, 7, 16),
            9..=11 => (4, 28, 32),
            12..=15 => (4, 64, 128),
            16.. => (8, 81, 512),
        };
        Self { window_bytes: window_mib << 20, table_bytes: table_mib << 20, cost }
    }

    /// The most that an [`Encoder`] takes. The library shrinks its window and tables to the input.
    pub fn memory_bytes(&self, plain_bytes: usize) -> usize {
        let window = plain_bytes.min(self.window_bytes).next_power_of_two();
        let block_buffers = (256 << 10) + 12 * window.min(MAX_BLOCK_BYTES);
        window + self.table_bytes.min(20 * window) + block_buffers
    }
}

/// Writes one frame, which states its size.
pub struct Encoder {
    out: Vec<u8>,
    context: CCtx<'static>,
    owed_bytes: usize,
    has_ended: bool,
}

impl Encoder {
    /// Levels 20 to 22 would take up to 770 MiB, and make every consumer keep a window of up to
    /// 128 MiB. They search as hard as ever, in the window and tables of level 19.
    const ABOVE_LEVEL_19: [CParameter; 3] =
        [CParameter::WindowLog(23), CParameter::ChainLog(24), CParameter::HashLog(22)];

    pub fn new(out: Vec<u8>, level: i32, plain_bytes: usize) -> Self {
        let mut context = CCtx::create();
        let caps = Self::ABOVE_LEVEL_19.into_iter().filter(|_| level > 19);
        for parameter in caps.chain([CParameter::CompressionLevel(level)]) {
            context.set_parameter(parameter).expect("the parameter is in range");
        }
        context.set_pledged_src_size(Some(plain_bytes as u64)).expect("the frame has not begun");
        Self { out, context, owed_bytes: plain_bytes, has_ended: false }
    }

    pub fn output(&self) -> &Vec<u8> {
        &self.out
    }

    #[cfg(test)]
    pub fn memory_bytes(&self) -> usize {
        self.context.sizeof()
    }

    /// The last bytes end the frame, which spares the library a copy if they are also the first.
    pub fn write(&mut self, plain: &[u8]) {
        self.owed_bytes -= plain.len();
        let is_last = self.owed_bytes == 0;
        let directive = if is_last { ZSTD_e_end } else { ZSTD_e_continue };
        let mut input = InBuffer::around(plain);
        while !self.has_ended && (is_last || input.pos() < plain.len()) {
            self.out.reserve(1);
            let written = self.out.len();
            let mut output = OutBuffer::around_pos(&mut self.out, written);
            let unflushed = self.context.compress_stream2(&mut output, &mut input, directive);
            self.has_ended = unflushed.expect("the input has the pledged size") == 0 && is_last;
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        assert_eq!(self.owed_bytes, 0);
        self.write(&[]);
        self.out
    }
}
