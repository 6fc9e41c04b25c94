//! The zstd codec. A stream may have one frame or several.

use std::io::ErrorKind;

use zstd::zstd_safe::DCtx;

use super::DecompressError::{self, Undecodable};
use super::{Framing, Output};

const MAGIC: [u8; 4] = 0xFD2F_B528_u32.to_le_bytes();
/// A bit of a frame's descriptor. When it is set, the frame names no window size.
const SINGLE_SEGMENT: u8 = 1 << 5;
/// How a frame names a window of 128 MiB, the largest that a streaming decoder takes by default.
const LARGEST_WINDOW: u8 = (27 - 10) << 3;

/// Keeps the library's context from one batch to the next.
#[derive(Default)]
pub struct Decoder(Option<DCtx<'static>>);

impl Decoder {
    pub fn decompress(
        &mut self,
        mut stream: &[u8],
        out: &mut Output,
    ) -> Result<Framing, DecompressError> {
        // A context that failed is in no state to be used again, so it is put back only at the end.
        let mut context = self.0.take().unwrap_or_default();
        let mut framing = Framing::Standard;
        while !stream.is_empty() {
            if has_oversized_window(stream) {
                framing = Framing::Tolerated;
            }
            let start = out.bytes.len();
            let frame = zstd::Decoder::with_context(&mut stream, &mut context).single_frame();
            match out.read_capped(frame) {
                Ok(_) => out.check_room(0)?,
                // Java ignores a further frame that ends before it has yielded anything.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof && start > 0 => {
                    return (out.bytes.len() == start)
                        .then_some(Framing::Tolerated)
                        .ok_or(Undecodable);
                }
                Err(_) => return Err(Undecodable),
            }
        }
        self.0 = Some(context);
        Ok(framing)
    }
}

/// Whether a frame names a window above the default limit. Such a frame decodes only if all of it
/// fits the reader's buffer, so one reader's success says nothing of another's.
fn has_oversized_window(frame: &[u8]) -> bool {
    match frame.strip_prefix(&MAGIC) {
        Some([descriptor, window, ..]) => {
            descriptor & SINGLE_SEGMENT == 0 && *window > LARGEST_WINDOW
        }
        _ => false,
    }
}
