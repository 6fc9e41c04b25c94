//! Which characters of a user's text may be shown as they are.

use std::borrow::Cow;

/// Whether `c` must be escaped on a terminal: a control character, or one that reorders or hides
/// text.
#[inline]
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
}

/// Escapes the unprintable characters that JSON itself need not. In JSON, or in a part of it, they
/// can only be inside strings.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    escape(json, |c| c >= ' ' && is_unprintable(c), |c| format!("\\u{:04x}", u32::from(c)))
}

/// Spells out each unprintable character as Rust does.
pub fn printable_text(text: &str) -> Cow<'_, str> {
    escape(text, is_unprintable, |c| c.escape_default().to_string())
}

fn escape(text: &str, is_hidden: fn(char) -> bool, spell: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_hidden) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_hidden(c) { escaped.push_str(&spell(c)) } else { escaped.push(c) }
    }
    escaped.into()
}
