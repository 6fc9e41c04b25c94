//! Formats the records of one poll as lines.

use super::json::JsonLayout;
use crate::base::Offset;
use crate::client::Offsets;
use crate::kafka::format::batch::Header;
use crate::kafka::format::record::Record;

/// Room for what one poll usually gives, so that a page is seldom moved as it grows.
const PAGE_BYTES: usize = 2 << 20;

/// How a record is printed.
pub enum Layout {
    /// The value, after the key and this separator if there is one.
    Text {
        key_separator: Option<String>,
    },
    Json(JsonLayout),
}

/// Where a record came from, and how many bytes its line takes.
#[derive(Clone, Copy)]
pub struct Line {
    pub partition: i32,
    pub offset: Offset,
    pub bytes: usize,
}

/// The records of one poll, ready to be written.
pub struct Page {
    pub text: Vec<u8>,
    pub lines: Vec<Line>,
    /// Each partition's next offset once the whole page is written.
    pub positions: Offsets,
}

pub struct PageBuilder<'a> {
    layout: &'a Layout,
    text: Vec<u8>,
    lines: Vec<Line>,
}

impl<'a> PageBuilder<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, text: Vec::with_capacity(PAGE_BYTES), lines: Vec::new() }
    }

    /// Adds a record of the batch that has this `header`.
    #[inline]
    pub fn add(&mut self, partition: i32, header: &Header, record: Record<'_>) {
        let text = &mut self.text;
        let start = text.len();
        let offset = header.offset_of(&record);
        match self.layout {
            Layout::Text { key_separator } => {
                if let Some(separator) = key_separator {
                    text.extend_from_slice(record.key.unwrap_or(b"null"));
                    text.extend_from_slice(separator.as_bytes());
                }
                text.extend_from_slice(record.value.unwrap_or(b"null"));
            }
            Layout::Json(json) => {
                json.write(text, partition, offset, header.timestamp_of(&record), record)
            }
        }
        text.push(b'\n');
        self.lines.push(Line { partition, offset, bytes: text.len() - start });
    }

    /// Ends the page. The consumer's `positions` are also past any transaction markers, which would
    /// otherwise show as lag for ever.
    pub fn finish(self, positions: Offsets) -> Page {
        Page { text: self.text, lines: self.lines, positions }
    }
}
