//! Writes a record as a line of JSON, in the form that `sapwood inspect --records --json` has.
//!
//! This is written by hand because it runs for every record, and serde_json would not escape the
//! characters that terminals obey.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::base::{Offset, Timestamp};
use crate::kafka::format::record::Record;
use crate::tools::lines::escape;

/// Text may take this many bytes once it is escaped, which any 64 KiB do, or else twice its size.
/// Beyond that it is mostly control characters, and base64 keeps its line short.
const ALWAYS_ALLOWED_BYTES: usize = 6 * (64 << 10);

/// Writes the records of one topic.
pub struct JsonLayout {
    /// What every line starts with.
    start: Vec<u8>,
}

impl JsonLayout {
    pub fn new(topic: &str) -> Self {
        let topic = serde_json::Value::from(topic);
        Self { start: format!(r#"{{"topic":{topic},"partition":"#).into_bytes() }
    }

    /// Appends the line, without its ending.
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        partition: i32,
        offset: Offset,
        timestamp: Timestamp,
        record: Record<'_>,
    ) {
        let mut number = itoa::Buffer::new();
        out.extend_from_slice(&self.start);
        out.extend_from_slice(number.format(partition).as_bytes());
        out.extend_from_slice(br#","offset":"#);
        out.extend_from_slice(number.format(offset.0).as_bytes());
        out.extend_from_slice(br#","timestamp":"#);
        let time = if timestamp == Timestamp::NONE { "null" } else { number.format(timestamp.0) };
        out.extend_from_slice(time.as_bytes());
        out.push(b',');
        write_key_and_value(out, record.key, record.value);
        out.extend_from_slice(br#","headers":["#);
        for (place, (key, value)) in record.headers().enumerate() {
            out.extend_from_slice(if place == 0 { b"{" } else { b",{" });
            write_key_and_value(out, Some(key), value);
            out.push(b'}');
        }
        out.extend_from_slice(b"]}");
    }
}

fn write_key_and_value(out: &mut Vec<u8>, key: Option<&[u8]>, value: Option<&[u8]>) {
    out.extend_from_slice(br#""key":"#);
    write_data(out, key);
    out.extend_from_slice(br#","value":"#);
    write_data(out, value);
}

fn write_data(out: &mut Vec<u8>, data: Option<&[u8]>) {
    let Some(bytes) = data else { return out.extend_from_slice(b"null") };
    let start = out.len();
    out.extend_from_slice(br#"{"text":""#);
    if escape(bytes, ALWAYS_ALLOWED_BYTES.max(2 * bytes.len()), out).is_none() {
        out.truncate(start);
        out.extend_from_slice(br#"{"base64":""#);
        let start = out.len();
        out.resize(start + bytes.len().div_ceil(3) * 4, 0);
        STANDARD.encode_slice(bytes, &mut out[start..]).expect("there is room for the base64");
    }
    out.extend_from_slice(br#""}"#);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::base::printable::is_unprintable;
    use crate::kafka::format::record::encode_headers;
    use crate::tools::lines::{Parsed, Parser};

    fn line_of(timestamp: Timestamp, record: Record<'_>) -> String {
        let mut line = Vec::new();
        JsonLayout::new("t").write(&mut line, 3, Offset(9), timestamp, record);
        String::from_utf8(line).unwrap()
    }

    fn json_of(value: &[u8]) -> Value {
        let line = line_of(Timestamp(0), Record::new(0, None, Some(value)));
        assert!(!line.contains(is_unprintable), "{line:?}");
        serde_json::from_str::<Value>(&line).unwrap()["value"].take()
    }

    #[test]
    fn every_character_is_read_back_by_serde_json_wherever_it_falls_in_a_block() {
        for character in ('\0'..'\u{2100}').chain(['\u{feff}', char::MAX]) {
            for before in [0, 7, 33, 62, 63, 64] {
                let text = format!("{}{character} and more", "x".repeat(before));
                assert_eq!(json_of(text.as_bytes()), json!({ "text": text }));
            }
        }
    }

    #[test]
    fn only_a_large_value_of_control_characters_is_base64_though_it_is_utf8() {
        assert!(json_of(&[0; 64 << 10])["text"].is_string());
        assert!(json_of(&[0; (64 << 10) + 1])["base64"].is_string());
        assert!(json_of(&[b'"'; 1 << 20])["text"].is_string());
    }

    #[test]
    fn produce_refuses_a_line_that_is_cut_short_at_any_byte() {
        let headers = encode_headers([(&b"h"[..], None)]);
        let record = Record::new(0, Some(b"\xff\xfe"), Some("}\"\u{1}größe 🌲".as_bytes()));
        let line = line_of(Timestamp(1234), Record { headers: &headers, ..record });
        for length in 1..line.len() {
            let problem = Parser::json().parse(&line.as_bytes()[..length]).unwrap_err();
            assert!(problem.starts_with("ends before its record does"), "{length}: {problem}");
        }
    }

    fn data() -> impl Strategy<Value = Vec<u8>> {
        prop_oneof![any::<Vec<u8>>(), "(?s).*".prop_map(String::into_bytes)]
    }

    proptest! {
        #[test]
        fn produce_reads_back_any_record(
            millis in prop_oneof![Just(-1), any::<i64>()],
            key in prop::option::of(data()),
            value in prop::option::of(data()),
            headers in prop::collection::vec((data(), prop::option::of(data())), 0..4),
        ) {
            let headers = encode_headers(headers.iter().map(|(key, value)| (&key[..], value.as_deref())));
            let record = Record { headers: &headers, ..Record::new(0, key.as_deref(), value.as_deref()) };
            let line = line_of(Timestamp(millis), record);
            let expected = Parsed { partition: Some(3), timestamp: Some(Timestamp(millis)), record };
            let mut parser = Parser::json();
            prop_assert_eq!(parser.parse(line.as_bytes()), Ok(Some(expected)));
        }
    }
}
