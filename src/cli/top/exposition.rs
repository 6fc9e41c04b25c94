//! Reads the lines of Prometheus's text format.

use std::borrow::Cow;

pub struct Sample<'a> {
    pub name: &'a str,
    labels: Vec<(&'a str, Cow<'a, str>)>,
    pub value: f64,
}

impl<'a> Sample<'a> {
    /// `None` for a comment, or a line that makes no sense.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (name, mut rest) =
            line.split_at(line.find(['{', ' ']).filter(|_| !line.starts_with('#'))?);
        let mut labels = Vec::new();
        while let Some(next) = rest.strip_prefix(['{', ',']) {
            let (label, quoted) = next.split_once("=\"")?;
            let value;
            (value, rest) = unquote(quoted)?;
            labels.push((label, value));
        }
        Some(Self { name, labels, value: rest.trim_start_matches('}').trim().parse().ok()? })
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.iter().find(|(label, _)| *label == name).map(|(_, value)| &**value)
    }
}

/// The text up to the closing quote, and what follows that.
fn unquote(mut rest: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut text = Cow::default();
    loop {
        let (plain, special) = rest.split_at(rest.find(['"', '\\'])?);
        text += plain;
        if let Some(after) = special.strip_prefix('"') {
            return Some((text, after));
        }
        let escaped = special.get(1..2)?;
        text += if escaped == "n" { "\n" } else { escaped };
        rest = &special[2..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_unescaped_and_broken_lines_passed_over() {
        let sample = Sample::parse(r#"lag{group="a \"b\",c=\"\\\n}",topic=""} 1.5"#).unwrap();
        assert_eq!((sample.name, sample.value), ("lag", 1.5));
        assert_eq!(sample.label("group"), Some("a \"b\",c=\"\\\n}"));
        assert_eq!((sample.label("topic"), sample.label("c")), (Some(""), None));
        assert_eq!(Sample::parse("up 1").unwrap().value, 1.0);
        for line in ["", "# HELP up 1", "up", "up{a=\"b", "up{a=\"\\", "up{a=\"\\é\"} 1", "up{a} 1"]
        {
            assert!(Sample::parse(line).is_none(), "{line}");
        }
    }
}
