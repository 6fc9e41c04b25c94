//! One value in a report, and how it reads in a table and in JSON.

use std::borrow::Cow;
use std::fmt::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Serialize, Serializer};

use super::Quantity;
use crate::base::printable::is_unprintable;
use crate::base::{Offset, Position, Timestamp};
use crate::kafka::format::record::Record;

/// How much of a key or a value a table shows, and how many of a record's headers.
const SHOWN_BYTES: usize = 64;
const SHOWN_HEADERS: usize = 4;

pub enum Cell<'a> {
    Null,
    Bool(bool),
    Number(i128),
    Numbers(&'a [i32]),
    Quantity(Quantity),
    Text(Cow<'a, str>),
    Texts(Vec<&'a str>),
    /// A date in a table, and milliseconds in JSON.
    Time(Timestamp),
    /// A user's bytes. In JSON, `{"text": ...}` if they are UTF-8 and `{"base64": ...}` if not.
    Bytes(&'a [u8]),
    /// The headers of this record.
    Headers(Record<'a>),
}

macro_rules! cells_from {
    ($($type:ty: $value:ident => $cell:expr,)*) => {$(
        impl<'a> From<$type> for Cell<'a> {
            fn from($value: $type) -> Self {
                $cell
            }
        }
    )*};
}

cells_from! {
    bool: value => Self::Bool(value),
    i16: value => Self::Number(value.into()),
    i32: value => Self::Number(value.into()),
    u32: value => Self::Number(value.into()),
    i64: value => Self::Number(value.into()),
    u64: value => Self::Number(value.into()),
    usize: value => Self::Number(value as i128),
    Quantity: value => Self::Quantity(value),
    Offset: value => value.0.into(),
    Position: value => value.0.into(),
    Timestamp: value => if value == Timestamp::NONE { Self::Null } else { Self::Time(value) },
    &'a str: value => Self::Text(value.into()),
    String: value => Self::Text(value.into()),
    &'a [u8]: value => Self::Bytes(value),
    &'a [i32]: value => Self::Numbers(value),
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Writes bytes as text, and escapes what is unprintable or not UTF-8. Inside quotes, it escapes
/// quotes and backslashes too.
fn write_escaped(f: &mut fmt::Formatter<'_>, bytes: &[u8], is_quoted: bool) -> fmt::Result {
    let is_escaped = |c| is_unprintable(c) || (is_quoted && matches!(c, '"' | '\\'));
    for chunk in bytes.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some((at, c)) = rest.char_indices().find(|(_, c)| is_escaped(*c)) {
            write!(f, "{}{}", &rest[..at], c.escape_debug())?;
            rest = &rest[at + c.len_utf8()..];
        }
        f.write_str(rest)?;
        if !chunk.invalid().is_empty() {
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
    }
    Ok(())
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null | Self::Numbers([]) => f.write_str("-"),
            Self::Bool(value) => f.write_str(if *value { "yes" } else { "no" }),
            Self::Number(number) => write!(f, "{number}"),
            Self::Quantity(quantity) => quantity.fmt(f),
            Self::Numbers([first, rest @ ..]) => {
                write!(f, "{first}")?;
                rest.iter().try_for_each(|number| write!(f, ",{number}"))
            }
            Self::Text(text) if text.is_empty() => f.write_str("\"\""),
            Self::Text(text) => write_escaped(f, text.as_bytes(), false),
            Self::Texts(texts) if texts.is_empty() => f.write_str("-"),
            Self::Texts(texts) => write_escaped(f, texts.join(",").as_bytes(), false),
            Self::Time(time) => match jiff::Timestamp::from_millisecond(time.0) {
                Ok(date) => write!(f, "{date:.3}"),
                Err(_) => write!(f, "{time}"),
            },
            Self::Bytes(bytes) => {
                // A cut inside a character would make text look like binary.
                let starts_a_character =
                    |at: &usize| bytes.get(*at).is_none_or(|byte| byte >> 6 != 2);
                let cut = (SHOWN_BYTES - 3..=SHOWN_BYTES).rfind(starts_a_character);
                let shown = &bytes[..cut.unwrap_or(SHOWN_BYTES).min(bytes.len())];
                f.write_char('"')?;
                write_escaped(f, shown, true)?;
                let is_cut = shown.len() < bytes.len();
                if is_cut { write!(f, "\"...({} bytes)", bytes.len()) } else { f.write_char('"') }
            }
            Self::Headers(record) if record.headers().next().is_none() => f.write_str("-"),
            Self::Headers(record) => {
                let mut headers = record.headers();
                for (index, (key, value)) in headers.by_ref().take(SHOWN_HEADERS).enumerate() {
                    let comma = if index == 0 { "" } else { "," };
                    write!(f, "{comma}{}:{}", Cell::Bytes(key), Cell::from(value))?;
                }
                f.write_str(if headers.next().is_some() { ",..." } else { "" })
            }
        }
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => to.serialize_none(),
            Self::Bool(value) => value.serialize(to),
            Self::Number(number) => number.serialize(to),
            Self::Numbers(numbers) => numbers.serialize(to),
            Self::Quantity(quantity) => quantity.serialize(to),
            Self::Text(text) => text.serialize(to),
            Self::Texts(texts) => texts.serialize(to),
            Self::Time(time) => time.0.serialize(to),
            Self::Bytes(bytes) => match str::from_utf8(bytes) {
                Ok(text) => to.collect_map([("text", text)]),
                Err(_) => to.collect_map([("base64", STANDARD.encode(bytes))]),
            },
            Self::Headers(record) => {
                #[derive(Serialize)]
                struct Header<'a> {
                    key: Cell<'a>,
                    value: Cell<'a>,
                }
                let cells = record.headers().map(|(key, value)| (key.into(), value.into()));
                to.collect_seq(cells.map(|(key, value)| Header { key, value }))
            }
        }
    }
}
