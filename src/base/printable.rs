//! Which characters of a user's text may be shown as they are.

/// Whether `c` must be escaped on a terminal: a control character, or one that reorders or hides
/// text.
#[inline]
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
}
