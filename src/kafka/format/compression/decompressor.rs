//! A batch's records as a stream of plain bytes, whatever their codec.

use std::ops::Range;

use bytes::Bytes;

use super::buffer::Buffer;
use super::{Codec, DecompressError, Framing, STEP_BYTES, Step, gzip, lz4, snappy, zstd};

/// How much of an uncompressed stream one step offers.
const UNCOMPRESSED_STEP_BYTES: usize = 1 << 20;
/// The work of a step besides its bytes, so that a stream of tiny blocks counts as slow.
const STEP_OVERHEAD_BYTES: usize = 256;
/// The work of a step that fails, which may have expanded most of a large block first.
const FAILED_STEP_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct ReadOptions {
    /// Whether to refuse what Java's consumer cannot read. A log may hold such a batch, so this is
    /// for judging batches and not for reading them.
    pub is_strict: bool,
    /// This does not apply to an uncompressed batch.
    pub max_expanded_bytes: usize,
    /// No buffer or window may be larger.
    pub max_memory_bytes: usize,
}

impl ReadOptions {
    /// Reads whatever can be read.
    pub const STORED: Self =
        Self { is_strict: false, max_expanded_bytes: usize::MAX, max_memory_bytes: usize::MAX };
}

/// Decompresses batch after batch, reusing its memory. The reader takes bytes from the front of
/// [`Self::pending`], and calls [`Self::refill`] for more.
pub struct Decompressor {
    codec: Codec,
    options: ReadOptions,
    input: Bytes,
    progress: Progress,
    out: Buffer,
    gzip: gzip::Decoder,
    snappy: snappy::Decoder,
    lz4: lz4::Decoder,
    lax_lz4: Option<Box<lz4::LaxDecoder>>,
    zstd: zstd::Decoder,
}

#[derive(Default)]
struct Progress {
    /// How much of the input has been decoded.
    read_bytes: usize,
    expanded_bytes: usize,
    /// The pending part of an uncompressed input, which is read in place.
    uncompressed: Range<usize>,
    work: usize,
    /// This is known once the stream has ended.
    framing: Option<Framing>,
}

impl Default for Decompressor {
    fn default() -> Self {
        Self {
            codec: Codec::None,
            options: ReadOptions::STORED,
            input: Bytes::new(),
            progress: Progress::default(),
            out: Buffer::default(),
            gzip: gzip::Decoder::default(),
            snappy: snappy::Decoder::default(),
            lz4: lz4::Decoder::default(),
            lax_lz4: None,
            zstd: zstd::Decoder::default(),
        }
    }
}

impl Decompressor {
    /// No window of zstd, and no block of lz4, needs more. Only a raw block of snappy can.
    pub const MAX_WINDOW_MEMORY_BYTES: usize = Buffer::BASE_BYTES + zstd::MAX_MEMORY_BYTES;

    /// The most memory that `stream` needs, if its reader keeps up. This goes through the headers
    /// of its frames and blocks, and through all of a large raw block of snappy.
    pub fn memory_needed(codec: Codec, stream: &[u8]) -> usize {
        Buffer::BASE_BYTES
            + match codec {
                Codec::None => return 0,
                Codec::Gzip => gzip::DECODER_BYTES,
                Codec::Snappy => snappy::memory_needed(stream),
                Codec::Lz4 => lz4::memory_needed(stream),
                Codec::Zstd => zstd::memory_needed(stream),
            }
    }

    /// The memory that is held now.
    pub fn memory_bytes(&self) -> usize {
        self.out.memory_bytes()
            + self.gzip.memory_bytes()
            + self.snappy.memory_bytes()
            + self.zstd.memory_bytes()
    }

    #[inline]
    pub fn open(&mut self, codec: Codec, stream: Bytes, options: ReadOptions) {
        self.codec = codec;
        self.options = options;
        self.input = stream;
        self.restart();
    }

    /// Lets go of the stream, and of whatever memory only that stream had use for.
    #[inline]
    pub fn close(&mut self) {
        self.restart();
        self.open(Codec::None, Bytes::new(), self.options);
    }

    /// Goes back to the stream's start. A short stream is not decoded again.
    pub fn rewind(&mut self) {
        if self.codec == Codec::None || !self.out.rewind() {
            self.restart();
        }
    }

    #[inline]
    fn restart(&mut self) {
        self.progress = Progress::default();
        match self.codec {
            Codec::None => return self.offer_uncompressed(),
            Codec::Gzip => self.gzip.reset(),
            Codec::Snappy => self.snappy = snappy::Decoder::default(),
            Codec::Lz4 => self.lz4 = lz4::Decoder::default(),
            Codec::Zstd => self.zstd.reset(),
        }
        self.lax_lz4 = None;
        self.out.reset(self.options.max_memory_bytes);
    }

    pub fn codec(&self) -> Codec {
        self.codec
    }

    pub fn is_strict(&self) -> bool {
        self.options.is_strict
    }

    /// How well the stream was framed, once all of it has been decoded.
    #[inline]
    pub fn framing(&self) -> Option<Framing> {
        self.progress.framing
    }

    pub fn expanded_bytes(&self) -> usize {
        self.progress.expanded_bytes
    }

    /// How much has been done for this stream, as the number of ordinary bytes that take as long.
    pub fn work(&self) -> usize {
        self.progress.work
    }

    /// The bytes that have been decoded and not yet taken.
    #[inline]
    pub fn pending(&self) -> &[u8] {
        match self.codec {
            Codec::None => &self.input[self.progress.uncompressed.clone()],
            _ => self.out.pending(),
        }
    }

    /// Takes up to `most` pending bytes.
    #[inline]
    pub fn take(&mut self, most: usize) -> &[u8] {
        let count = most.min(self.pending().len());
        if self.codec != Codec::None {
            return self.out.take(count);
        }
        let start = self.progress.uncompressed.start;
        self.progress.uncompressed.start += count;
        &self.input[start..start + count]
    }

    /// The pending bytes, once there are `wanted` of them or the stream has ended.
    #[inline]
    pub fn peek(&mut self, wanted: usize) -> Result<&[u8], DecompressError> {
        while self.framing().is_none() && self.pending().len() < wanted {
            self.refill()?;
        }
        Ok(self.pending())
    }

    /// Does one short step of decoding, which may yield nothing. The stream must not have ended.
    pub fn refill(&mut self) -> Result<(), DecompressError> {
        assert!(self.framing().is_none());
        if self.codec == Codec::None {
            self.offer_uncompressed();
            return Ok(());
        }
        let had_read = self.progress.read_bytes;
        let had_pending = self.out.pending().len();
        let framing = self.step().inspect_err(|_| self.progress.work += FAILED_STEP_BYTES)?;
        let yielded = self.out.pending().len() - had_pending;
        let progress = &mut self.progress;
        progress.framing = framing;
        progress.expanded_bytes += yielded;
        let least = if yielded == 0 && framing.is_none() { STEP_BYTES } else { 0 };
        progress.work +=
            STEP_OVERHEAD_BYTES + least.max(yielded).max(progress.read_bytes - had_read);
        let limit = self.options.max_expanded_bytes;
        if progress.expanded_bytes > limit {
            return Err(DecompressError::TooLarge { limit });
        }
        if self.options.is_strict && framing == Some(Framing::Broken) {
            return Err(DecompressError::Undecodable);
        }
        Ok(())
    }

    fn step(&mut self) -> Step {
        let out = &mut self.out;
        let mut rest = &self.input[self.progress.read_bytes..];
        let step = match (self.codec, &mut self.lax_lz4) {
            (Codec::None, _) => unreachable!("an uncompressed stream is read in place"),
            (Codec::Gzip, _) => self.gzip.step(&mut rest, out),
            (Codec::Snappy, _) => self.snappy.step(&mut rest, out),
            (Codec::Zstd, _) => self.zstd.step(&mut rest, out),
            (Codec::Lz4, Some(lax)) => lax.step(out),
            (Codec::Lz4, lax @ None) => match self.lz4.step(&mut rest, out) {
                Err(DecompressError::Undecodable) if !self.options.is_strict => {
                    let yielded = self.progress.expanded_bytes;
                    *lax = Some(lz4::LaxDecoder::new(self.input.clone(), yielded, out)?.into());
                    Ok(None)
                }
                step => step,
            },
        };
        self.progress.read_bytes = self.input.len() - rest.len();
        step
    }

    #[inline]
    fn offer_uncompressed(&mut self) {
        let progress = &mut self.progress;
        let end = self.input.len().min(progress.uncompressed.end + UNCOMPRESSED_STEP_BYTES);
        progress.uncompressed.end = end;
        progress.expanded_bytes = end;
        progress.work = end;
        progress.framing = (end == self.input.len()).then_some(Framing::Standard);
    }
}
