//! Formats the records of one poll as lines of text.

use crate::base::Offset;
use crate::client::Offsets;
use crate::kafka::format::record::Record;

/// Where a record came from, and how many bytes its line takes.
#[derive(Clone, Copy)]
pub struct Line {
    pub partition: i32,
    pub offset: Offset,
    pub bytes: usize,
}

/// The records of one poll, ready to be written.
#[derive(Default)]
pub struct Page {
    pub text: Vec<u8>,
    pub lines: Vec<Line>,
    /// Each partition's next offset once the whole page is written. It is empty if records were
    /// left out.
    pub positions: Offsets,
}

pub struct PageBuilder<'a> {
    key_separator: Option<&'a str>,
    /// How many more records are wanted.
    room: u64,
    /// Whether a record was left out because there was no room.
    has_overflowed: bool,
    page: Page,
}

impl<'a> PageBuilder<'a> {
    pub fn new(key_separator: Option<&'a str>, room: u64) -> Self {
        Self { key_separator, room, has_overflowed: false, page: Page::default() }
    }

    pub fn add(&mut self, partition: i32, offset: Offset, record: Record<'_>) {
        if self.room == 0 {
            self.has_overflowed = true;
            return;
        }
        self.room -= 1;
        let text = &mut self.page.text;
        let start = text.len();
        if let Some(separator) = self.key_separator {
            text.extend_from_slice(record.key.unwrap_or(b"null"));
            text.extend_from_slice(separator.as_bytes());
        }
        text.extend_from_slice(record.value.unwrap_or(b"null"));
        text.push(b'\n');
        self.page.lines.push(Line { partition, offset, bytes: text.len() - start });
    }

    /// Ends the page. The consumer's `positions` are also past any transaction markers, which would
    /// otherwise show as lag for ever.
    pub fn finish(mut self, positions: &Offsets) -> Page {
        if !self.has_overflowed {
            self.page.positions.clone_from(positions);
        }
        self.page
    }
}
