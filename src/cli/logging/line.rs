//! An event as one line of text or JSON.
//!
//! Names and settings come from clients, and may hold anything. Whatever they hold, they cannot
//! begin another line, pass for another field, drive a terminal or make a line without bound.
//! `tracing-subscriber`'s own formats do not promise that.

use std::fmt::{Debug, Write};

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use crate::base::printable::{printable_json, printable_text};

/// The journal splits a line of more than 48 KiB, and a line has several values.
const MAX_VALUE_BYTES: usize = 4096;

pub struct Line {
    timestamp: jiff::Timestamp,
    level: Level,
    message: String,
    fields: Vec<(&'static str, Value)>,
}

impl Line {
    pub fn of(event: &Event<'_>) -> Self {
        let mut line = Self {
            timestamp: jiff::Timestamp::now(),
            level: *event.metadata().level(),
            message: String::new(),
            fields: Vec::new(),
        };
        event.record(&mut line);
        line
    }

    pub fn level(&self) -> Level {
        self.level
    }

    /// The message, or the field of that name if it is text.
    pub fn text_of(&self, name: &str) -> Option<&str> {
        if name == "message" {
            return Some(&self.message);
        }
        self.fields.iter().find(|(field, _)| *field == name)?.1.as_str()
    }

    /// Makes this the line that tells of `count` which were left out, itself among them.
    pub fn standing_for(mut self, count: u64) -> Self {
        self.timestamp = jiff::Timestamp::now();
        self.message.insert_str(0, "left out more like this: ");
        self.fields.push(("left_out", count.into()));
        self
    }

    /// As in `2027-01-02T11:47:54.123456Z  INFO deleted a topic name=orders client_id="my app"`.
    pub fn to_text(&self) -> String {
        format!("{:.6} {:>5} {}", self.timestamp, self.level, printable_text(&self.body()))
    }

    /// The message and the fields. A value that is more than a word is in quotes.
    fn body(&self) -> String {
        let is_word = |text: &str| {
            let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\"\\=".contains(&byte);
            !text.is_empty() && text.bytes().all(is_plain)
        };
        let mut body = self.message.clone();
        for (name, value) in &self.fields {
            let _ = match value {
                Value::String(text) if is_word(text) => write!(body, " {name}={text}"),
                _ => write!(body, " {name}={value}"),
            };
        }
        body
    }

    pub fn to_json(&self) -> String {
        let Self { timestamp, level, .. } = self;
        let message = Value::from(self.message.as_str());
        let mut json =
            format!(r#"{{"timestamp":"{timestamp:.6}","level":"{level}","message":{message}"#);
        for (name, value) in &self.fields {
            let _ = write!(json, r#","{name}":{value}"#);
        }
        json.push('}');
        printable_json(&json).into()
    }
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = shorten(value),
            name => self.fields.push((name, shorten(value).into())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.push((field.name(), value.into()));
    }
}

/// Cuts the middle out of a long text. Its end stays, since that is where a remedy is.
fn shorten(text: &str) -> String {
    if text.len() <= MAX_VALUE_BYTES {
        return text.into();
    }
    let head = text.floor_char_boundary(MAX_VALUE_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_VALUE_BYTES / 2);
    format!("{}[{} bytes left out]{}", &text[..head], tail - head, &text[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\" user=root\n2027 ERROR \u{1b}[2J\u{9b}\u{202e}\\";

    fn line(message: &str, client_id: &str) -> Line {
        let fields = vec![("client_id", client_id.into()), ("count", 3.into())];
        let timestamp = jiff::Timestamp::UNIX_EPOCH;
        Line { timestamp, level: Level::INFO, message: message.into(), fields }
    }

    #[test]
    fn a_word_is_bare_and_any_other_value_is_quoted() {
        let plain = "1970-01-01T00:00:00.000000Z  INFO did it client_id=app-1 count=3";
        assert_eq!(line("did it", "app-1").to_text(), plain);
        assert_eq!(line("did it", "").body(), r#"did it client_id="" count=3"#);
        assert_eq!(line("did it", "a=b").body(), r#"did it client_id="a=b" count=3"#);
    }

    #[test]
    fn a_clients_text_stays_one_value_on_one_line() {
        let text = line("a\r\nb", HOSTILE).to_text();
        let value = r#""é\" user=root\n2027 ERROR \u001b[2J\u{9b}\u{202e}\\""#;
        assert!(text.ends_with(&format!(r"INFO a\r\nb client_id={value} count=3")), "{text}");

        let json = line(HOSTILE, HOSTILE).to_json();
        assert!(!json.contains(['\n', '\u{1b}', '\u{9b}', '\u{202e}']), "{json}");
        let parsed: Value = serde_json::from_str(&json).unwrap();
        assert_eq!([&parsed["message"], &parsed["client_id"]], [HOSTILE; 2]);
        assert_eq!(parsed["count"], 3);
    }

    #[test]
    fn a_long_value_keeps_both_ends() {
        let short = shorten(&format!("cause {}; remedy", "€".repeat(100_000)));
        assert!(short.len() < MAX_VALUE_BYTES + 30 && short.contains("bytes left out]"));
        assert!(short.starts_with("cause €") && short.ends_with("€; remedy"));
    }
}
