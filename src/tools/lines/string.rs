//! Escapes and unescapes the inside of a JSON string.
//!
//! Values are often JSON themselves, with a quote every few bytes. A search and a copy for each quote
//! would take most of the time of `consume | produce`, as it does in serde_json. So the bytes to stop
//! at are found a block at a time, and the short runs between them are copied at a fixed size.

use std::ops::Range;

use crate::base::printable::is_unprintable;

/// A block has a byte for each bit of a `u64`.
const BLOCK_BYTES: usize = 64;
const SHORT_RUN_BYTES: usize = 32;

/// Appends `bytes` as the inside of a string, with the characters that terminals obey escaped too.
/// Returns `None`, with part of it written, if the bytes are not UTF-8 or would take over
/// `max_bytes`.
pub fn escape(bytes: &[u8], max_bytes: usize, out: &mut Vec<u8>) -> Option<()> {
    let limit = out.len() + max_bytes;
    let mut copied = 0;
    let is_stop = |byte| !matches!(byte, b' '..=b'~') | (byte == b'"') | (byte == b'\\');
    for at in Stops::new(bytes, is_stop) {
        if at < copied {
            continue;
        }
        copy(bytes, copied..at, out);
        copied = at;
        match bytes[at] {
            b'"' | b'\\' => out.push(b'\\'),
            _ if out.len() > limit => return None,
            control if control.is_ascii() => {
                escape_character(control.into(), out);
                copied += 1;
            }
            _ => copied += escape_non_ascii(&bytes[at..], out)?,
        }
    }
    copy(bytes, copied..bytes.len(), out);
    (out.len() <= limit).then_some(())
}

/// Appends the characters before the next ASCII one, and returns how many bytes they had.
fn escape_non_ascii(bytes: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    let length = bytes.iter().position(u8::is_ascii).unwrap_or(bytes.len());
    let mut text = str::from_utf8(&bytes[..length]).ok()?;
    while let Some((at, found)) = text.char_indices().find(|(_, each)| is_unprintable(*each)) {
        out.extend_from_slice(&text.as_bytes()[..at]);
        escape_character(found, out);
        text = &text[at + found.len_utf8()..];
    }
    out.extend_from_slice(text.as_bytes());
    Some(length)
}

/// Every character that is escaped is below U+10000, and so takes one `\u`.
fn escape_character(character: char, out: &mut Vec<u8>) {
    match character {
        '\n' => out.extend_from_slice(br"\n"),
        '\r' => out.extend_from_slice(br"\r"),
        '\t' => out.extend_from_slice(br"\t"),
        _ => {
            let [.., high, low] = u32::from(character).to_be_bytes();
            let digits = [high >> 4, high & 15, low >> 4, low & 15];
            out.extend_from_slice(br"\u");
            out.extend_from_slice(&digits.map(|digit| b"0123456789abcdef"[digit as usize]));
        }
    }
}

/// Appends the string that `bytes` begin within, and returns what follows its closing quote.
/// Returns `None` if the string is malformed, or has an escape that [`escape`] never writes.
pub fn unescape<'a>(bytes: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let mut copied = 0;
    // The end of the last escape. Its second byte may be a quote, which is then copied as it is.
    let mut escape_end = 0;
    let is_stop = |byte| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    for at in Stops::new(bytes, is_stop) {
        if at < escape_end {
            continue;
        }
        copy(bytes, copied..at, out);
        match bytes[at..] {
            [b'"', ..] => return Some(&bytes[at + 1..]),
            [b'\\', b'"' | b'\\', ..] => {
                copied = at + 1;
                escape_end = at + 2;
            }
            _ => copied = at + unescape_character(&bytes[at..], out)?,
        }
    }
    None
}

/// Appends the character of the escape that `bytes` begin with, and returns the escape's length.
fn unescape_character(bytes: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    let (character, length) = match *bytes {
        [b'\\', b'n', ..] => ('\n', 2),
        [b'\\', b'r', ..] => ('\r', 2),
        [b'\\', b't', ..] => ('\t', 2),
        [b'\\', b'u', ..] => {
            let add = |code, digit: &u8| Some(16 * code + char::from(*digit).to_digit(16)?);
            (char::from_u32(bytes.get(2..6)?.iter().try_fold(0, add)?)?, 6)
        }
        _ => return None,
    };
    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    Some(length)
}

/// A copy of a fixed size is two instructions, where any other is a call.
#[inline(always)]
fn copy(bytes: &[u8], run: Range<usize>, out: &mut Vec<u8>) {
    let length = run.end - run.start;
    match bytes[run.start..].first_chunk::<SHORT_RUN_BYTES>() {
        Some(chunk) if length <= SHORT_RUN_BYTES => {
            let end = out.len() + length;
            out.extend_from_slice(chunk);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&bytes[run]),
    }
}

/// The places of the bytes for which `is_stop` holds. It must not hold for a space.
struct Stops<'a, F> {
    bytes: &'a [u8],
    is_stop: F,
    /// The end of the blocks that have been searched.
    searched: usize,
    /// A bit for each stop that is left in the last of them.
    found: u64,
}

impl<'a, F: Fn(u8) -> bool> Stops<'a, F> {
    fn new(bytes: &'a [u8], is_stop: F) -> Self {
        Self { bytes, is_stop, searched: 0, found: 0 }
    }

    /// The compiler makes vector instructions of the tests.
    #[inline(always)]
    fn search(&self, block: &[u8; BLOCK_BYTES]) -> u64 {
        /// Multiplying by this gathers the lowest bit of each of eight bytes in the highest byte.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        let mut flags = [0; BLOCK_BYTES];
        for (flag, byte) in flags.iter_mut().zip(block) {
            *flag = u8::from((self.is_stop)(*byte));
        }
        let words = flags.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        words.rfold(0, |found, word| found << 8 | word.wrapping_mul(GATHER) >> 56)
    }
}

impl<F: Fn(u8) -> bool> Iterator for Stops<'_, F> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.found == 0 {
            let rest = self.bytes.get(self.searched..)?;
            let mut padded;
            let block = match rest.first_chunk() {
                Some(block) => block,
                None => {
                    padded = [b' '; BLOCK_BYTES];
                    padded[..rest.len()].copy_from_slice(rest);
                    &padded
                }
            };
            self.found = self.search(block);
            self.searched += BLOCK_BYTES;
        }
        let at = self.searched - BLOCK_BYTES + self.found.trailing_zeros() as usize;
        self.found &= self.found - 1;
        Some(at)
    }
}
