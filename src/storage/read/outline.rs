//! What is kept in memory of an index file, so that a search reads only one page of it.
//!
//! The checkpoint has one CRC for a whole file. So the file is read through once, and its outline
//! notes each page's first entry and the CRC so far. For example, the `.index` of a 1 GiB segment
//! has up to 512 pages in 2 MiB, and an outline of 24 KiB. A search picks a page by the first
//! entries, and checks it against the CRCs before and after it.

use std::ops::Range;

use crate::base::Offset;
use crate::disk::BLOCK;
use crate::kafka::format::index::{OFFSET_ENTRY_BYTES, TIME_ENTRY_BYTES};
use crate::kafka::format::transaction::{ABORTED_ENTRY_BYTES, AbortedTxn};
use crate::storage::segment::{Digest, IndexKind};

pub fn entry_bytes(kind: IndexKind) -> usize {
    match kind {
        IndexKind::Offset | IndexKind::Gaps => OFFSET_ENTRY_BYTES,
        IndexKind::Time => TIME_ENTRY_BYTES,
        IndexKind::Aborted => ABORTED_ENTRY_BYTES,
    }
}

#[derive(Clone)]
pub struct Outline {
    kind: IndexKind,
    pages: Vec<Page>,
    /// Of all the pages together.
    digest: Digest,
}

#[derive(Clone)]
pub struct Page {
    /// The page's first entry, and then zeros.
    pub first_entry: [u8; ABORTED_ENTRY_BYTES],
    /// In a `.txnindex`, the first offset of the page's earliest transaction.
    pub earliest: Offset,
    crc_before: u32,
}

impl Outline {
    pub fn new(kind: IndexKind) -> Self {
        Self { kind, pages: Vec::new(), digest: Digest::default() }
    }

    /// A page has as many whole entries as fit a block. Only the last may be shorter.
    pub fn page_bytes(&self) -> usize {
        BLOCK - BLOCK % entry_bytes(self.kind)
    }

    pub fn pages(&self) -> &[Page] {
        &self.pages
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.pages.capacity() * size_of::<Page>()
    }

    /// The digest of the file up to the page with this number, or of all of it if there is none.
    pub fn digest_before(&self, number: usize) -> Digest {
        let bytes = (number * self.page_bytes()) as u64;
        self.pages.get(number).map_or(self.digest, |page| Digest { bytes, crc: page.crc_before })
    }

    /// Where these pages are in the file.
    pub fn place_of(&self, numbers: Range<usize>) -> Range<u64> {
        self.digest_before(numbers.start).bytes..self.digest_before(numbers.end).bytes
    }

    /// Whether `entries` are what the page with this number had when it was outlined.
    pub fn matches(&self, number: usize, entries: &[u8]) -> bool {
        self.digest_before(number).extended(entries) == self.digest_before(number + 1)
    }

    /// A copy that can go on with a file that has grown. It lacks the last page, which may have
    /// been short.
    pub fn reopened(&self) -> Self {
        let whole = self.pages.len().saturating_sub(1);
        let pages = self.pages[..whole].to_vec();
        Self { kind: self.kind, pages, digest: self.digest_before(whole) }
    }

    /// Adds the next page.
    pub fn push(&mut self, entries: &[u8]) {
        assert_eq!(self.digest.bytes, (self.pages.len() * self.page_bytes()) as u64);
        let mut first_entry = [0; ABORTED_ENTRY_BYTES];
        let len = entry_bytes(self.kind).min(entries.len());
        first_entry[..len].copy_from_slice(&entries[..len]);
        let aborted = if self.kind == IndexKind::Aborted { entries.as_chunks().0 } else { &[] };
        let earliest = aborted.iter().map(|entry| AbortedTxn::parse(entry).first_offset).min();
        let earliest = earliest.unwrap_or_default();
        self.pages.push(Page { first_entry, earliest, crc_before: self.digest.crc });
        self.digest = self.digest.extended(entries);
    }
}
