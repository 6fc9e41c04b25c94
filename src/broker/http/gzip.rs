//! One gzip stream whose pieces are compressed apart from each other.
//!
//! A compressor takes about 300 KB, and one for each scraper would be most of what a stalled scraper
//! holds. Here only the checksum lasts from piece to piece. Each piece's blocks end on a byte, and
//! refer to nothing before the piece, so together they are one ordinary stream.

use std::io::Write;

use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};

/// The magic, the method, no flags and no time, and an unknown system (RFC 1952).
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

#[derive(Default)]
pub struct Gzip {
    has_begun: bool,
    crc: Crc,
}

impl Gzip {
    pub fn compress(&mut self, piece: &[u8], is_last: bool) -> Vec<u8> {
        let header = if std::mem::replace(&mut self.has_begun, true) { &[][..] } else { &HEADER };
        let mut encoder = DeflateEncoder::new(header.to_vec(), Compression::fast());
        self.crc.update(piece);
        encoder.write_all(piece).expect("it writes to memory");
        if !is_last {
            encoder.flush().expect("it writes to memory");
            return std::mem::take(encoder.get_mut());
        }
        let mut out = encoder.finish().expect("it writes to memory");
        out.extend([self.crc.sum(), self.crc.amount()].map(u32::to_le_bytes).concat());
        out
    }
}

#[test]
fn the_pieces_make_one_stream() {
    let pieces = ["ab".repeat(100_000), String::new(), "abc".into(), String::new()];
    let mut gzip = Gzip::default();
    let compress = |(at, piece): (usize, &String)| gzip.compress(piece.as_bytes(), at == 3);
    let stream = Vec::from_iter(pieces.iter().enumerate().flat_map(compress));
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(&stream[..])).unwrap();
    assert_eq!(text, pieces.concat());
}
