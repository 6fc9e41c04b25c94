//! The options of a `sasl.jaas.config`, which reads `Module required name="value" ...;`.

use std::collections::BTreeMap;

use super::{ConfigError, Given};

pub fn options(setting: &Given) -> Result<BTreeMap<String, String>, ConfigError> {
    let expected =
        r#"is not valid: expected a login module, required, its options as name="value", and ;"#;
    parse(&setting.value).ok_or_else(|| setting.error(expected))
}

fn parse(mut text: &str) -> Option<BTreeMap<String, String>> {
    let (_module, flag) = (word(&mut text)?, word(&mut text)?.to_lowercase());
    ["required", "requisite", "sufficient", "optional"].contains(&&*flag).then_some(())?;
    let mut options = BTreeMap::new();
    while !matches!(text.trim(), "" | ";") {
        let name = word(&mut text)?;
        text = text.trim_start().strip_prefix('=')?;
        options.insert(name, word(&mut text)?);
    }
    Some(options)
}

fn word(text: &mut &str) -> Option<String> {
    let rest = text.trim_start();
    let Some(quote) = rest.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        let end =
            rest.find(|c: char| c.is_whitespace() || "=;\"'“”".contains(c)).unwrap_or(rest.len());
        *text = &rest[end..];
        return (end > 0).then(|| rest[..end].into());
    };
    let (mut word, mut chars) = (String::new(), rest[1..].chars());
    loop {
        match chars.next()? {
            '\\' => word.push(chars.next()?),
            c if c == quote => break,
            c => word.push(c),
        }
    }
    *text = chars.as_str();
    Some(word)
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
        for text in [
            "",
            "a.Module",
            "a.Module a=b;",
            "M required a=\"b;",
            "M required a=“b”;",
            "M required a=b; N required;",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
