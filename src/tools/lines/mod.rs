//! Turns the input of `sapwood produce` into records, one for each line.
//!
//! A thread reads `Block`s of whole lines, and a `Parser` reads each line where it lies.

mod blocks;
mod json;
mod printed;
mod string;

use memchr::memmem::Finder;

pub use self::blocks::{Block, read_stdin};
use self::json::JsonParser;
use self::printed::PrintedParser;
pub use self::string::escape;
use crate::base::Timestamp;
use crate::kafka::format::record::Record;

/// No broker takes a larger record with its default `socket.request.max.bytes`.
const MAX_RECORD_BYTES: usize = 100 << 20;
/// `sapwood consume` writes at most two bytes of JSON for each byte of a large key or value.
const MAX_JSON_LINE_BYTES: usize = 256 << 20;

/// What one line says.
#[derive(Debug, PartialEq)]
pub struct Parsed<'a> {
    pub partition: Option<i32>,
    pub timestamp: Option<Timestamp>,
    /// Its key, value and headers.
    pub record: Record<'a>,
}

pub enum Parser {
    /// The whole line is the value.
    Value,
    /// The line is a key, this separator, and a value.
    KeyAndValue(Box<Finder<'static>>),
    Json(Box<PrintedParser>, Box<JsonParser>),
}

impl Parser {
    pub fn text(key_separator: Option<&str>) -> Self {
        let finder = key_separator.map(|separator| Box::new(Finder::new(separator).into_owned()));
        finder.map_or(Self::Value, Self::KeyAndValue)
    }

    pub fn json() -> Self {
        Self::Json(Box::default(), Box::default())
    }

    pub fn max_line_bytes(&self) -> usize {
        if matches!(self, Self::Json(..)) { MAX_JSON_LINE_BYTES } else { MAX_RECORD_BYTES }
    }

    /// Reads a line that has no ending. Returns `None` if there is nothing to write, as for a blank
    /// line where a key is expected. An error is the rest of a sentence that begins "line 7".
    #[inline]
    pub fn parse<'a>(&'a mut self, line: &'a [u8]) -> Result<Option<Parsed<'a>>, String> {
        let of_text = |key, value| Parsed {
            partition: None,
            timestamp: None,
            record: Record::new(0, key, Some(value)),
        };
        let parsed = match self {
            Self::Value => of_text(None, line),
            Self::KeyAndValue(separator) => match separator.find(line) {
                Some(at) => of_text(Some(&line[..at]), &line[at + separator.needle().len()..]),
                None if line.trim_ascii().is_empty() => return Ok(None),
                None => {
                    let separator = String::from_utf8_lossy(separator.needle());
                    let remedy = "correct the line, or --key-separator";
                    return Err(format!("has no {separator:?} after a key; {remedy}"));
                }
            },
            Self::Json(printed, general) => {
                let parsed = printed.parse(line).map(Some);
                let Some(parsed) = parsed.map_or_else(|| general.parse(line), Ok)? else {
                    return Ok(None);
                };
                parsed
            }
        };
        if parsed.record.content_bytes() >= MAX_RECORD_BYTES {
            return Err("has a record of 100 MiB or more, which no broker takes; split it".into());
        }
        Ok(Some(parsed))
    }
}
