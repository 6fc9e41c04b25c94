//! The options of a `sasl.jaas.config`, which reads `Module required name="value" ...;`.

use std::collections::BTreeMap;

use super::{ConfigEntry, Result};

/// The options in `entry`, by name. There are none if it was not given.
pub fn options(entry: Option<ConfigEntry>) -> Result<BTreeMap<String, String>> {
    let Some(entry) = entry else { return Ok(BTreeMap::new()) };
    let expected = r#"expected a login module, required, its options as name="value", and ;"#;
    parse(&entry.value).ok_or_else(|| entry.invalid(expected))
}

fn parse(mut text: &str) -> Option<BTreeMap<String, String>> {
    let _module = token(&mut text)?;
    let flag = token(&mut text)?.to_lowercase();
    ["required", "requisite", "sufficient", "optional"].contains(&&*flag).then_some(())?;
    let mut options = BTreeMap::new();
    while !matches!(text.trim(), "" | ";") {
        let name = token(&mut text)?;
        text = text.trim_start().strip_prefix('=')?;
        options.insert(name, token(&mut text)?);
    }
    Some(options)
}

/// Takes the next token, bare or quoted, off `text`. A curly quote, as a word processor makes it,
/// is never part of a bare one, so that it is refused and does not become part of a password.
fn token(text: &mut &str) -> Option<String> {
    let rest = text.trim_start();
    let Some(quote) = rest.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        let end =
            rest.find(|c: char| c.is_whitespace() || "=;\"'“”".contains(c)).unwrap_or(rest.len());
        *text = &rest[end..];
        return (end > 0).then(|| rest[..end].into());
    };
    let mut token = String::new();
    let mut chars = rest[1..].chars();
    loop {
        match chars.next()? {
            '\\' => token.push(chars.next()?),
            c if c == quote => break,
            c => token.push(c),
        }
    }
    *text = chars.as_str();
    Some(token)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn options_are_read_quoted_or_bare_and_a_broken_one_spoils_all() {
        let found =
            parse(r#"a.Module REQUIRED user_a = "p;= \"q" 'user_b c'='x"' user_d=bare;"#).unwrap();
        let found = Vec::from_iter(found.iter().map(|(name, value)| format!("{name}|{value}")));
        assert_eq!(found, [r#"user_a|p;= "q"#, r#"user_b c|x""#, "user_d|bare"]);
        let bad_options = ["M required a=\"b;", "M required a=“b”;", "M required a=b; N required;"];
        for text in ["", "a.Module", "a.Module a=b;"].into_iter().chain(bad_options) {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
