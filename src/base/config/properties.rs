//! Java's `.properties` syntax, with the line that each entry starts on.

/// Java's three blanks, and the no-break space that comes with text pasted from a web page.
const BLANK: [char; 4] = [' ', '\t', '\x0c', '\u{a0}'];

#[derive(Debug, PartialEq, Eq)]
pub struct Property {
    pub line: usize,
    pub key: String,
    pub value: String,
}

/// A `\u` on this line is not followed by four hexadecimal digits.
#[derive(Debug, PartialEq, Eq)]
pub struct BadEscape {
    pub line: usize,
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Property>, BadEscape> {
    let text = decode(bytes).replace("\r\n", "\n");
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
        let (key, value) = unescape(key).zip(unescape(value)).ok_or(BadEscape { line })?;
        properties.push(Property { line, key, value });
    }
    Ok(properties)
}

/// UTF-16 as Windows saves it, else UTF-8, else Java's own Latin-1.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(_) => bytes.iter().copied().map(char::from).collect(),
        },
    }
}

/// If an unescaped backslash ends `line`, the length before it. Unlike in Java, stray spaces may
/// follow it.
fn continued(line: &str) -> Option<usize> {
    let line = line.trim_end_matches(BLANK);
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    (backslashes % 2 == 1).then(|| line.len() - 1)
}

/// The key ends at the first unescaped `=`, `:` or blank.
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

fn unescape(text: &str) -> Option<String> {
    // In UTF-16, so that a surrogate pair written as two escapes joins up.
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
        let show = |it: Property| format!("{} {}|{}", it.line, it.key, it.value);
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

    #[test]
    fn line_ends_marks_and_encodings_change_nothing() {
        let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        for bytes in [
            "a=é,\\\r\n b\r\nc=d\r\n".into(),
            "\u{feff}a=é,\\  \r b\rc=d".into(),
            b"a=\xe9,\\\nb\nc=d\n\x1a".to_vec(),
            utf16("\u{feff}a=é,\\\nb\nc=d"),
            utf16("a=é,\\\nb\nc=d"),
        ] {
            assert_eq!(entries(&bytes), ["1 a|é,b", "3 c|d"]);
        }
    }

    #[test]
    fn a_broken_unicode_escape_names_its_line() {
        assert_eq!(parse(b"a=1\nlog.dirs=C:\\users"), Err(BadEscape { line: 2 }));
    }
}
