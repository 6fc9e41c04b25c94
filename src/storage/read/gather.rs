//! Takes the batches that belong in a read from those that a scanner has in memory. Nothing here
//! does I/O.

use super::fetched::{Fetched, ReadLimit};
use crate::base::Offset;
use crate::kafka::format::batch::HEADER_BYTES;
use crate::kafka::format::check::Flaw;
use crate::storage::segment::scanner::{Extent, Peeked, Scanner};

/// What must be read from the scanner's position for a read to go on.
#[derive(Clone, Copy)]
pub enum Need {
    Header,
    /// A batch of this size.
    Batch(usize),
}

impl Need {
    pub fn bytes(self) -> usize {
        match self {
            Self::Header => HEADER_BYTES,
            Self::Batch(size) => size,
        }
    }
}

/// Checks the batches from `fetched.next` to `end` that fit `limit`, and adds them to `fetched`.
/// Gives `None` once that is complete. Those that come before a flaw are added too.
pub fn gather(
    scanner: &mut Scanner,
    extent: Extent,
    limit: ReadLimit,
    end: Offset,
    fetched: &mut Fetched,
) -> Result<Option<Need>, Flaw> {
    let before = fetched.bytes;
    let outcome = accept_batches(scanner, extent, limit, end, fetched);
    if fetched.bytes > before {
        fetched.pieces.push(scanner.behind(fetched.bytes - before));
    }
    outcome
}

fn accept_batches(
    scanner: &mut Scanner,
    extent: Extent,
    limit: ReadLimit,
    end: Offset,
    fetched: &mut Fetched,
) -> Result<Option<Need>, Flaw> {
    loop {
        let header = match scanner.peek(extent)? {
            Peeked::Batch(header) if header.base_offset < end => header,
            Peeked::Batch(_) if fetched.bytes == 0 => {
                // All of the offsets lie in a gap.
                fetched.next = end;
                return Ok(None);
            }
            Peeked::Unread if fetched.bytes == 0 || fetched.bytes + HEADER_BYTES < limit.bytes => {
                return Ok(Some(Need::Header));
            }
            Peeked::End if fetched.bytes == 0 => {
                // Only a gap that compaction has left may lie between here and the next segment.
                let next = scanner.gap_after(0).or(extent.offset_limit);
                fetched.next = next.filter(|next| *next > fetched.next).ok_or(Flaw::Missing)?;
                return Ok(None);
            }
            Peeked::Batch(_) | Peeked::Unread | Peeked::End => return Ok(None),
        };
        let most =
            if fetched.bytes == 0 { limit.for_first_batch(header.size()) } else { limit.bytes };
        let is_wanted = header.last_offset() >= fetched.next;
        if !is_wanted && !scanner.may_skip_after(header.size()) {
            scanner.skip(&header);
        } else if is_wanted && fetched.bytes + header.size() > most {
            return Ok(None);
        } else if header.size() > scanner.ahead().len() {
            return Ok(Some(Need::Batch(header.size())));
        } else {
            scanner.accept(&header)?;
            if is_wanted {
                fetched.bytes += header.size();
                fetched.records += header.record_count as u64;
                fetched.next = header.last_offset().next();
            }
        }
    }
}
