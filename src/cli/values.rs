//! Parsers for the values that several commands take.

use clap::builder::{StringValueParser, TypedValueParser};

use crate::format::Timestamp;

pub fn timestamp(text: &str) -> Result<Timestamp, &'static str> {
    let date = || text.trim().parse::<jiff::Timestamp>().ok().map(|it| it.as_millisecond());
    let millis = text.trim().parse().ok().or_else(date).filter(|millis| *millis >= 0);
    millis.map(Timestamp).ok_or(
        "expected a time with its zone, such as 2030-01-31T12:00:00Z, or milliseconds since 1970",
    )
}

/// In milliseconds. A day is 24 hours.
pub fn duration(text: &str) -> Result<i64, &'static str> {
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let duration = text.trim().parse().and_then(|span: jiff::Span| span.to_duration(days));
    let millis = duration.ok().and_then(|it| it.as_millis().try_into().ok());
    millis
        .filter(|millis| *millis >= 0)
        .ok_or("expected a duration such as 90s, 2h30m, 7d or PT15M")
}

pub fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

/// A name or a setting for a request. Older versions of the protocol count its bytes in an i16.
pub fn wire_text() -> impl TypedValueParser<Value = String> {
    StringValueParser::new().try_map(|text| match text.len() <= i16::MAX as usize {
        true => Ok(text),
        false => Err("longer than the 32,767 bytes that a broker takes"),
    })
}

pub fn setting() -> impl TypedValueParser<Value = (String, String)> {
    wire_text().try_map(|text| key_and_value(&text))
}
