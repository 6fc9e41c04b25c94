//! Reads a line of JSON that is exactly as `sapwood consume` prints it, several times as fast as
//! `json.rs` does. Any other line is left to that, and so is every error.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memchr;

use super::Parsed;
use super::string::unescape;
use crate::base::Timestamp;
use crate::kafka::format::record::{HeaderEncoder, Record};

#[derive(Default)]
pub struct PrintedParser {
    record: Buffers,
    header: Buffers,
    headers: HeaderEncoder,
}

/// Memory that is reused for one key and value after another.
#[derive(Default)]
struct Buffers {
    key: Vec<u8>,
    value: Vec<u8>,
}

type Data<'b> = Option<&'b [u8]>;

impl PrintedParser {
    pub fn parse(&mut self, line: &[u8]) -> Option<Parsed<'_>> {
        let mut rest = Rest(line);
        rest.skip(br#"{"topic":"#)?;
        str::from_utf8(line).ok()?;
        rest.text(&mut self.record.key)?;
        rest.skip(br#","partition":"#)?;
        let partition = rest.number()?.try_into().ok()?;
        rest.skip(br#","offset":"#)?;
        rest.number()?;
        rest.skip(br#","timestamp":"#)?;
        let timestamp = Timestamp(rest.number()?);
        rest.skip(b",")?;
        let (key, value) = rest.key_and_value(&mut self.record)?;
        rest.skip(br#","headers":["#)?;

        // A line that was left to the other parser may have left headers behind.
        self.headers.finish();
        let mut opening = &b"{"[..];
        while rest.0 != b"]}" {
            rest.0 = rest.0.strip_prefix(opening)?;
            let (key, value) = rest.key_and_value(&mut self.header)?;
            rest.skip(b"}")?;
            self.headers.push(key?, value);
            opening = b",{";
        }
        let record = Record { headers: self.headers.finish(), ..Record::new(0, key, value) };
        Some(Parsed { partition: Some(partition), timestamp: Some(timestamp), record })
    }
}

/// What is left of the line. Each method takes something off its front, or returns `None`.
struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    #[inline]
    fn skip<const N: usize>(&mut self, expected: &[u8; N]) -> Option<()> {
        self.0.strip_prefix(expected).map(|rest| self.0 = rest)
    }

    /// A whole number that is not negative.
    fn number(&mut self) -> Option<i64> {
        let length = self.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.0.split_off(..length)?;
        let is_valid = matches!(digits, [_] | [b'1'..=b'9', ..]);
        let add = |sum: i64, digit: &u8| sum.checked_mul(10)?.checked_add((digit - b'0').into());
        digits.iter().try_fold(0, add).filter(|_| is_valid)
    }

    fn key_and_value<'b>(&mut self, buffers: &'b mut Buffers) -> Option<(Data<'b>, Data<'b>)> {
        self.skip(br#""key":"#)?;
        let key = self.data(&mut buffers.key)?;
        self.skip(br#","value":"#)?;
        Some((key, self.data(&mut buffers.value)?))
    }

    fn data<'b>(&mut self, buffer: &'b mut Vec<u8>) -> Option<Data<'b>> {
        if self.skip(b"null").is_some() {
            return Some(None);
        }
        if self.skip(br#"{"text":"#).is_some() {
            self.text(buffer)?;
        } else {
            self.skip(br#"{"base64":""#)?;
            buffer.clear();
            STANDARD.decode_vec(self.0.split_off(..memchr(b'"', self.0)?)?, buffer).ok()?;
            self.skip(b"\"")?;
        }
        self.skip(b"}")?;
        Some(Some(buffer))
    }

    fn text(&mut self, buffer: &mut Vec<u8>) -> Option<()> {
        self.skip(b"\"")?;
        buffer.clear();
        unescape(self.0, buffer).map(|rest| self.0 = rest)
    }
}

#[cfg(test)]
mod tests {
    use super::super::json::JsonParser;
    use super::*;

    const LINE: &str = r#"{"topic":"t","partition":10,"offset":0,"timestamp":1896091200000,"key":{"base64":"/wA="},"value":{"text":"{\"größe\":\"\\\\\",\n\r\t\u0000\u202e and enough text for more than one block\\"},"headers":[{"key":{"text":""},"value":null},{"key":{"text":"h"},"value":{"text":"1"}}]}"#;

    #[test]
    fn whatever_it_takes_the_general_parser_reads_alike() {
        let mut printed = PrintedParser::default();
        let mut general = JsonParser::default();
        assert!(printed.parse(LINE.as_bytes()).is_some());
        for at in 0..LINE.len() {
            let edits = (0..=u8::MAX).flat_map(|byte| [(0, Some(byte)), (1, Some(byte))]);
            for (removed, inserted) in edits.chain([(0, None), (1, None)]) {
                let mut line = LINE.as_bytes().to_vec();
                line.splice(at..at + removed, inserted);
                if let Some(parsed) = printed.parse(&line) {
                    assert_eq!(general.parse(&line), Ok(Some(parsed)), "{}", line.escape_ascii());
                }
            }
        }
    }
}
