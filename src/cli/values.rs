//! Parsers for the values that several commands take.

use std::fmt;
use std::time::Duration;

use clap::builder::{StringValueParser, TypedValueParser};

use crate::base::Timestamp;
use crate::planner::{ParseError, syntax};
use crate::security::MAX_USER_BYTES;

pub fn timestamp(text: &str) -> Result<Timestamp, &'static str> {
    let date = || text.trim().parse::<jiff::Timestamp>().ok().map(|date| date.as_millisecond());
    let millis = text.trim().parse().ok().or_else(date).filter(|millis| *millis >= 0);
    millis.map(Timestamp).ok_or(
        "expected a time with its zone, such as 2030-01-31T12:00:00Z, or milliseconds since 1970",
    )
}

/// Parses a duration into milliseconds. It also takes ISO 8601, such as `PT15M`, as Kafka's tools
/// do.
pub fn duration(text: &str) -> Result<i64, ParseError> {
    let iso = |span: jiff::Span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
    let iso =
        text.trim().parse().and_then(iso).ok().filter(|_| text.trim().starts_with(['P', 'p']));
    let duration = iso.and_then(|signed| Duration::try_from(signed).ok());
    Ok(duration.map_or_else(|| syntax::duration(text), Ok)?.as_millis() as i64)
}

/// A value, and the text that the user typed for it, which messages repeat.
#[derive(Clone)]
pub struct Typed<T> {
    pub value: T,
    text: String,
}

/// Wraps a parser so that it keeps the text.
pub fn typed<T>(
    parse: fn(&str) -> Result<T, ParseError>,
) -> impl Fn(&str) -> Result<Typed<T>, ParseError> + Clone {
    move |text| {
        Ok(Typed { value: parse(text)?, text: Vec::from_iter(text.split_whitespace()).join(" ") })
    }
}

impl<T> fmt::Display for Typed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

pub fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

/// Accepts a name or a setting that fits a request.
pub fn wire_text() -> impl TypedValueParser<Value = String> {
    StringValueParser::new().try_map(|text| check_fits(&text).map(|()| text))
}

/// Older versions of the protocol count a string's bytes in an i16.
pub fn check_fits(text: &str) -> Result<(), &'static str> {
    let fits = text.len() <= i16::MAX as usize;
    if fits { Ok(()) } else { Err("longer than the 32,767 bytes that a broker takes") }
}

pub fn setting() -> impl TypedValueParser<Value = (String, String)> {
    wire_text().try_map(|text| {
        let setting = key_and_value(&text).ok().filter(|(key, _)| is_setting_name(key));
        setting.ok_or("expected KEY=VALUE, such as retention.ms=60000")
    })
}

/// Whether a setting or a logger could have this name. Kafka stores any text as a broker's.
pub fn is_setting_name(key: &str) -> bool {
    key.starts_with(char::is_alphabetic)
        && key.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '_' | '-' | '$'))
}

pub fn user(text: &str) -> Result<String, String> {
    match text {
        _ if text.starts_with("User:") => Err("give the name without User:".into()),
        _ if (1..=MAX_USER_BYTES).contains(&text.len()) => Ok(text.into()),
        _ => Err(format!("expected 1 to {MAX_USER_BYTES} bytes")),
    }
}

/// Accepts a name that is not empty, as one from an unset shell variable would be.
pub fn name() -> impl TypedValueParser<Value = String> {
    wire_text().try_map(|text| if text.is_empty() { Err("expected a name") } else { Ok(text) })
}

/// Accepts the number of a partition or of a broker.
pub fn index() -> impl TypedValueParser<Value = i32> {
    clap::value_parser!(i32).range(0..)
}
