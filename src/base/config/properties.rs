//! Java's `.properties` syntax, with the line that each entry starts on.

/// Java's three blanks, and the no-break space that comes with text pasted from a web page.
const BLANK: [char; 4] = [' ', '\t', '\x0c', '\u{a0}'];
const NOT_TEXT: &str = "this setting is not valid text; save the file as UTF-8";
const BAD_ESCAPE: &str = r"\u needs four hexadecimal digits; write \\ for a backslash";

/// One entry of a file.
#[derive(Debug, PartialEq, Eq)]
pub struct Property {
    pub line: usize,
    pub key: String,
    pub value: String,
}

/// What is wrong with the entry that starts on `line`. It never quotes the entry, which may hold
/// a password.
#[derive(Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub line: usize,
    pub problem: &'static str,
}

/// An entry that cannot be read.
pub struct BadProperty {
    /// The key as it stands in the file.
    pub key: String,
    pub error: SyntaxError,
}

/// Parses a file that has to be free of mistakes.
pub fn parse(bytes: &[u8]) -> Result<Vec<Property>, SyntaxError> {
    parse_each(bytes)?.into_iter().map(|parsed| parsed.map_err(|bad| bad.error)).collect()
}

/// Parses a file in UTF-8, or in UTF-16 with a byte order mark. A comment may hold any bytes. A bad
/// entry spoils only itself, and the outer error is for a file that is not text at all.
pub fn parse_each(bytes: &[u8]) -> Result<Vec<Result<Property, BadProperty>>, SyntaxError> {
    let (text, _, had_errors) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n");
    // Joining two files leaves the second one's byte order mark at the start of a line.
    let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}'));
    let mut lines = lines.map(|line| line.trim_start_matches(BLANK)).zip(1..);
    let mut properties = Vec::new();
    while let Some((first, line)) = lines.next() {
        // DOS editors end a file with Ctrl-Z.
        if first.is_empty() || first.starts_with(['#', '!', '\x1a']) {
            continue;
        }
        let mut logical = first.to_owned();
        while let Some(kept) = continued(&logical) {
            logical.truncate(kept);
            let Some((next, _)) = lines.next().filter(|(next, _)| !next.is_empty()) else { break };
            logical.push_str(next);
        }
        let (key, value) = split(&logical);
        let bad = |problem| BadProperty { key: key.into(), error: SyntaxError { line, problem } };
        // Lines that are comments in other formats set nothing, so they may hold anything.
        let is_setting = !logical.starts_with([';', '/']);
        // UTF-16 without a mark is valid UTF-8 that is full of NULs. Its names would all be
        // unknown, and so be ignored.
        if is_setting && logical.contains('\0') {
            return Err(SyntaxError { line, problem: NOT_TEXT });
        }
        let is_garbled = is_setting && had_errors && logical.contains('\u{fffd}');
        properties.push(match unescape(key).zip(unescape(value)) {
            _ if is_garbled => Err(bad(NOT_TEXT)),
            Some((key, value)) => Ok(Property { line, key, value }),
            None => Err(bad(BAD_ESCAPE)),
        });
    }
    Ok(properties)
}

/// If an unescaped backslash continues `line`, returns the length before it. Unlike in Java, stray
/// spaces may follow the backslash.
fn continued(line: &str) -> Option<usize> {
    let line = line.trim_end_matches(BLANK);
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    (backslashes % 2 == 1).then(|| line.len() - 1)
}

/// Splits an entry into its key and its value. The key ends at the first unescaped `=`, `:` or
/// blank.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || BLANK.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANK);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANK))
}

/// Resolves backslash escapes. `None` if a `\u` lacks its four hexadecimal digits.
fn unescape(text: &str) -> Option<String> {
    // The result is built in UTF-16, so that a surrogate pair written as two escapes joins up.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next() {
                None => break,
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some('u') => {
                    let mut digit = || chars.next()?.to_digit(16);
                    units.push((0..4).try_fold(0, |unit, _| Some(unit << 4 | digit()? as u16))?);
                    continue;
                }
                Some(other) => other,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(bytes: &[u8]) -> Vec<String> {
        let show = |found: Property| format!("{} {}|{}", found.line, found.key, found.value);
        parse(bytes).unwrap().into_iter().map(show).collect()
    }

    #[test]
    fn javas_whole_syntax_is_read() {
        let text = "# note \\\na=1\n ! note\n\tb : 2\nc 3\nd=x,\\\n   #y\n\
                    e\\ f\\=g==\\u00e9\\ud83d\\ude00\\t\\q\nh\ni=\\\\\nj=end\\";
        let expected =
            ["2 a|1", "4 b|2", "5 c|3", "6 d|x,#y", "8 e f=g|=é😀\tq", "9 h|", "10 i|\\"];
        assert_eq!(entries(text.as_bytes()), [&expected[..], &["11 j|end"]].concat());
    }

    fn utf16(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    #[test]
    fn line_ends_marks_and_encodings_change_nothing() {
        for bytes in [
            "a=é,\\\r\n b\r\nc=d\r\n".into(),
            "\u{feff}a=é,\\  \r b\rc=d".into(),
            b"a=\xc3\xa9,\\\nb\nc=d\n# caf\xe9\n\x1a".to_vec(),
            utf16("\u{feff}a=é,\\\nb\nc=d"),
        ] {
            assert_eq!(entries(&bytes), ["1 a|é,b", "3 c|d"]);
        }
    }

    #[test]
    fn a_broken_unicode_escape_or_a_setting_that_is_not_text_names_its_line() {
        let on_line_2 = |problem| Err(SyntaxError { line: 2, problem });
        assert_eq!(parse(b"a=1\nlog.dirs=C:\\users"), on_line_2(BAD_ESCAPE));
        assert_eq!(parse(b"; caf\xe9\npassword=caf\xe9"), on_line_2(NOT_TEXT));
        assert_eq!(parse(&utf16("# no mark\nlog.dirs=/a")), on_line_2(NOT_TEXT));
    }
}
