//! Reads a record from a line of JSON.
//!
//! ```json
//! {"partition":2,"timestamp":1893456000000,"key":"a","value":{"base64":"/w=="},"headers":[{"key":"h","value":null}]}
//! ```
//!
//! It takes all that `sapwood consume --format json` prints, and shorter forms for typing. The
//! visitors are written by hand, so that a string without escapes is never copied, and the others
//! are decoded into memory that is reused.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::{
    DeserializeSeed, Deserializer, Error, Expected, IgnoredAny, MapAccess, SeqAccess, Unexpected,
    Visitor,
};

use super::Parsed;
use crate::base::Timestamp;
use crate::base::printable::is_unprintable;
use crate::kafka::format::record::{HeaderEncoder, Record};

/// An error may quote the line. This many characters are kept at each end of a long one.
const KEPT_CHARACTERS: usize = 150;
const EXAMPLE: &str = r#"{"key":"k","value":"v"}"#;
const CUT_SHORT: &str = "ends before its record does; check that the program that wrote it was not stopped, or use `jq -c` to keep each record on one line";

#[derive(Default)]
pub struct JsonParser {
    key: Vec<u8>,
    value: Vec<u8>,
    headers: Headers,
}

#[derive(Default)]
struct Headers {
    encoder: HeaderEncoder,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl JsonParser {
    /// Returns `None` for a blank line. An error is the rest of a sentence that names the line.
    pub fn parse<'a>(&'a mut self, line: &'a [u8]) -> Result<Option<Parsed<'a>>, String> {
        let line = str::from_utf8(line).map_err(|error| {
            if error.error_len().is_none() {
                return CUT_SHORT.into();
            }
            let remedy = r#"save the input as UTF-8, and give binary data as {"base64":"..."}"#;
            format!("is not UTF-8 at column {}; {remedy}", error.valid_up_to() + 1)
        })?;
        // Files that were joined may each have brought a byte order mark.
        let line = line.trim_start_matches('\u{feff}');
        match line.trim_ascii_start().as_bytes().first() {
            None => return Ok(None),
            Some(b'{') => {}
            Some(b'[') => {
                return Err("starts an array; `jq -c '.[]'` gives each record its own line".into());
            }
            Some(_) => {
                return Err(format!("is not a JSON object; write each record like {EXAMPLE}"));
            }
        }
        let mut json = serde_json::Deserializer::from_str(line);
        let parsed = json.deserialize_map(self).map_err(|error| explain(&error))?;
        json.end().map_err(|error| {
            let column = error.column();
            format!("goes on after its record, at column {column}; give each record its own line, with no comma")
        })?;
        Ok(Some(parsed))
    }
}

/// Words an error on one short line that is safe to print.
fn explain(error: &serde_json::Error) -> String {
    if error.is_eof() {
        return CUT_SHORT.into();
    }
    let text = error.to_string();
    let text = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    let left_out = KEPT_CHARACTERS..text.chars().count().saturating_sub(KEPT_CHARACTERS);
    let mut cause = String::new();
    for (at, character) in text.chars().enumerate() {
        if left_out.contains(&at) {
            cause.push_str(if at == left_out.start { "..." } else { "" });
        } else if is_unprintable(character) {
            cause.extend(character.escape_debug());
        } else {
            cause.push(character);
        }
    }
    let column = error.column();
    if error.is_syntax() {
        return format!(
            "is not valid JSON at column {column}: {cause}; write each record like {EXAMPLE}"
        );
    }
    format!("is not a valid record at column {column}: {cause}")
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Field {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    Value,
    Headers,
}

impl<'a> Visitor<'a> for &'a mut JsonParser {
    type Value = Parsed<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Parsed<'a>, A::Error> {
        let JsonParser { key, value, headers } = self;
        // A line that failed may have left headers behind.
        headers.encoder.finish();
        let mut partition = None;
        let mut timestamp = None;
        let mut key_data = Data::Null;
        let mut value_data = None;
        let mut seen_fields = 0_u8;
        while let Some(field) = map.next_key::<Field>()? {
            if seen_fields & 1 << field as u8 != 0 {
                return Err(repeated(field));
            }
            seen_fields |= 1 << field as u8;
            match field {
                // They say where the record came from.
                Field::Topic | Field::Offset => _ = map.next_value::<IgnoredAny>()?,
                Field::Partition => partition = map.next_value_seed(Any(PartitionVisitor))?,
                Field::Timestamp => timestamp = Some(map.next_value_seed(Any(TimeVisitor))?),
                Field::Key => key_data = map.next_value_seed(Any(DataVisitor(key)))?,
                Field::Value => value_data = Some(map.next_value_seed(Any(DataVisitor(value)))?),
                Field::Headers => map.next_value_seed(Any(&mut *headers))?,
            }
        }
        // A tombstone deletes data, so it is never the result of leaving something out.
        let missing = || Error::custom(r#"it has no `value`; for a tombstone, give "value":null"#);
        let value = value_data.ok_or_else(missing)?.bytes(value);
        let record = Record::new(0, key_data.bytes(key), value);
        let record = Record { headers: headers.encoder.finish(), ..record };
        Ok(Parsed { partition, timestamp, record })
    }
}

fn repeated<E: Error>(field: impl fmt::Debug) -> E {
    let name = format!("{field:?}").to_lowercase();
    E::custom(format_args!("the field `{name}` is repeated; keep one"))
}

/// Gives a visitor whatever kind of value comes next.
struct Any<V>(V);

impl<'a, V: Visitor<'a>> DeserializeSeed<'a> for Any<V> {
    type Value = V::Value;

    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<V::Value, D::Error> {
        json.deserialize_any(self.0)
    }
}

/// Takes a number such as `3.0`, as pandas writes a column that has gaps, if it is exact.
fn whole_number<E: Error>(number: f64, expected: &dyn Expected) -> Result<u64, E> {
    let whole = number as u64;
    let is_exact = whole as f64 == number && whole < 1 << f64::MANTISSA_DIGITS;
    is_exact.then_some(whole).ok_or_else(|| E::invalid_value(Unexpected::Float(number), expected))
}

struct PartitionVisitor;

impl Visitor<'_> for PartitionVisitor {
    type Value = Option<i32>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a partition's number, such as 0, without quotes")
    }

    fn visit_unit<E: Error>(self) -> Result<Option<i32>, E> {
        Ok(None)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Option<i32>, E> {
        let too_large =
            |_| E::custom(format_args!("no topic has a partition {number}; correct it"));
        number.try_into().map(Some).map_err(too_large)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Option<i32>, E> {
        let whole = whole_number(number, &self)?;
        self.visit_u64(whole)
    }
}

struct TimeVisitor;

impl Visitor<'_> for TimeVisitor {
    type Value = Timestamp;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"whole milliseconds since 1970, or a time with its zone, such as "2030-01-31T12:00:00Z""#)
    }

    fn visit_unit<E: Error>(self) -> Result<Timestamp, E> {
        Ok(Timestamp::NONE)
    }

    fn visit_i64<E: Error>(self, millis: i64) -> Result<Timestamp, E> {
        Ok(Timestamp(millis))
    }

    fn visit_u64<E: Error>(self, millis: u64) -> Result<Timestamp, E> {
        let invalid = |_| E::invalid_value(Unexpected::Unsigned(millis), &self);
        millis.try_into().map(Timestamp).map_err(invalid)
    }

    fn visit_f64<E: Error>(self, millis: f64) -> Result<Timestamp, E> {
        let whole = whole_number(millis, &self)?;
        self.visit_u64(whole)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Timestamp, E> {
        let invalid = |_| E::invalid_value(Unexpected::Str(text), &self);
        let time = text.parse::<jiff::Timestamp>().map_err(invalid)?;
        Ok(Timestamp(time.as_millisecond()))
    }
}

/// Where the bytes of a key or a value are.
enum Data<'a> {
    Null,
    InLine(&'a [u8]),
    InBuffer,
}

impl<'a> Data<'a> {
    /// `buffer` is the one that the visitor was given.
    fn bytes(self, buffer: &'a [u8]) -> Option<&'a [u8]> {
        match self {
            Self::Null => None,
            Self::InLine(bytes) => Some(bytes),
            Self::InBuffer => Some(buffer),
        }
    }
}

/// Reads a key or a value. It holds the buffer for bytes that have to be decoded.
struct DataVisitor<'b>(&'b mut Vec<u8>);

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Form {
    Text,
    Base64,
    #[serde(other)]
    Other,
}

const DATA_FORMS: &str = r#"a string, null, {"text":"..."} or {"base64":"..."}; to write JSON itself, make it a string with jq's `tojson`"#;

impl<'a> Visitor<'a> for DataVisitor<'_> {
    type Value = Data<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(DATA_FORMS)
    }

    fn visit_unit<E: Error>(self) -> Result<Data<'a>, E> {
        Ok(Data::Null)
    }

    fn visit_borrowed_str<E: Error>(self, text: &'a str) -> Result<Data<'a>, E> {
        Ok(Data::InLine(text.as_bytes()))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Data<'a>, E> {
        self.0.clear();
        self.0.extend_from_slice(text.as_bytes());
        Ok(Data::InBuffer)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Data<'a>, A::Error> {
        let other_object = || Error::custom(format_args!("expected {DATA_FORMS}"));
        let data = match map.next_key()? {
            Some(Form::Text) => map.next_value_seed(Any(TextVisitor(self)))?,
            Some(Form::Base64) => map.next_value_seed(Any(Base64Visitor(self.0)))?,
            Some(Form::Other) | None => return Err(other_object()),
        };
        map.next_key::<IgnoredAny>()?.map_or(Ok(data), |_| Err(other_object()))
    }
}

/// Takes only a string. A jq filter that edits `.value.text` makes that null for binary data, which
/// must not pass for a tombstone.
struct TextVisitor<'b>(DataVisitor<'b>);

impl<'a> Visitor<'a> for TextVisitor<'_> {
    type Value = Data<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string for `text`")
    }

    fn visit_borrowed_str<E: Error>(self, text: &'a str) -> Result<Data<'a>, E> {
        self.0.visit_borrowed_str(text)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Data<'a>, E> {
        self.0.visit_str(text)
    }
}

struct Base64Visitor<'b>(&'b mut Vec<u8>);

impl<'a> Visitor<'a> for Base64Visitor<'_> {
    type Value = Data<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string for `base64`")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Data<'a>, E> {
        self.0.clear();
        STANDARD.decode_vec(text, self.0).map(|()| Data::InBuffer).map_err(|error| {
            let cause = error.to_string().to_lowercase();
            let remedy = "use the standard alphabet with padding, as `base64 -w0` does";
            E::custom(format_args!("bad base64, {}; {remedy}", cause.trim_end_matches('.')))
        })
    }
}

impl Headers {
    fn push<E: Error>(&mut self, key: Data<'_>, value: Data<'_>) -> Result<(), E> {
        let null_key = || E::custom("a header's `key` is null; give it a name");
        self.encoder.push(key.bytes(&self.key).ok_or_else(null_key)?, value.bytes(&self.value));
        Ok(())
    }
}

impl<'a> Visitor<'a> for &mut Headers {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#"headers, as [{EXAMPLE}] or {{"k":"v"}}"#)
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Any(HeaderVisitor(self)))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key_seed(Any(DataVisitor(&mut self.key)))? {
            let value = map.next_value_seed(Any(DataVisitor(&mut self.value)))?;
            self.push(key, value)?;
        }
        Ok(())
    }
}

/// Reads one entry of a list of headers.
struct HeaderVisitor<'b>(&'b mut Headers);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum HeaderField {
    Key,
    Value,
}

impl<'a> Visitor<'a> for HeaderVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a header, such as {EXAMPLE}")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        let mut key = None;
        let mut value = None;
        while let Some(field) = map.next_key::<HeaderField>()? {
            let (data, buffer) = match field {
                HeaderField::Key => (&mut key, &mut self.0.key),
                HeaderField::Value => (&mut value, &mut self.0.value),
            };
            if data.replace(map.next_value_seed(Any(DataVisitor(buffer)))?).is_some() {
                return Err(repeated(field));
            }
        }
        let missing = || Error::custom("a header needs a `key` and a `value`, which may be null");
        let (key, value) = key.zip(value).ok_or_else(missing)?;
        self.0.push(key, value)
    }
}
