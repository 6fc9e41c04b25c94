//! Regular expressions with capture groups, for the patterns that an operator configures.
//!
//! They behave as Java's do: `\d`, `\w`, `\s`, `\b` and `(?i)` know only ASCII, while `.` and
//! `[^,]` match a whole character. The engine's byte mode gives the former without any Unicode
//! tables. For the latter, each character of the pattern and of the text is replaced by one byte
//! before matching. Matching takes time in proportion to the pattern's size times the text's
//! length.

use std::collections::BTreeSet;
use std::error::Error;

use regex_automata::nfa::thompson::{self, pikevm::PikeVM};
use regex_automata::util::{captures::Captures, primitives::NonMaxUsize, syntax};
use regex_syntax::ast::{self, Ast, ClassSetItem, Literal};

const MAX_COMPILED_BYTES: usize = 10 << 20;
/// The 128 bytes beyond ASCII can stand for this many characters and the gaps around them.
const MAX_NON_ASCII: usize = 63;

pub struct Regex {
    engine: PikeVM,
    /// The characters beyond ASCII that the pattern names, in order.
    non_ascii: Vec<char>,
}

impl Regex {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let ast = ast::parse::Parser::new().parse(pattern).map_err(|bad| bad.kind().to_string())?;
        let mut literals = ast::visit(&ast, Literals(Vec::new()))?;
        literals.retain(|literal| !literal.c.is_ascii());
        let non_ascii = Vec::from_iter(BTreeSet::from_iter(literals.iter().map(|found| found.c)));
        if non_ascii.len() > MAX_NON_ASCII {
            return Err(format!("over {MAX_NON_ASCII} different non-ASCII characters; split it"));
        }
        let mut pattern = pattern.to_owned();
        for Literal { span, c, .. } in literals.iter().rev() {
            let escape = format!(r"\x{:02x}", byte_for(*c, &non_ascii));
            pattern.replace_range(span.start.offset..span.end.offset, &escape);
        }
        let engine = PikeVM::builder()
            .syntax(syntax::Config::new().unicode(false).utf8(false))
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(MAX_COMPILED_BYTES)))
            .build(&pattern)
            .map_err(|error| error_cause(&error))?;
        Ok(Self { engine, non_ascii })
    }

    /// The groups of the leftmost match, as byte ranges of `text`.
    pub fn captures(&self, text: &str) -> Option<Captures> {
        let bytes = Vec::from_iter(text.chars().map(|c| byte_for(c, &self.non_ascii)));
        let mut groups = self.engine.create_captures();
        self.engine.captures(&mut self.engine.create_cache(), &bytes, &mut groups);
        for bound in groups.slots_mut().iter_mut().flatten() {
            *bound = NonMaxUsize::new(text.chars().take(bound.get()).map(char::len_utf8).sum())?;
        }
        groups.is_match().then_some(groups)
    }

    /// Replaces each match, with `$1` or `${1}` for a group. The search starts afresh after each
    /// match, so the pattern must not be anchored, nor match empty text.
    pub fn replace_all(&self, mut text: &str, replacement: &str) -> String {
        let mut replaced = String::new();
        while let Some(groups) = self.captures(text)
            && let Some(found) = groups.get_match()
        {
            replaced.push_str(&text[..found.start()]);
            groups.interpolate_string_into(text, replacement, &mut replaced);
            text = &text[found.end()..];
        }
        replaced + text
    }
}

/// Why a pattern did not compile, in one line.
pub fn error_cause(error: &dyn Error) -> String {
    let cause = std::iter::successors(Some(error), |&error| error.source()).last();
    // A syntax error begins with a picture of the pattern.
    let cause = cause.unwrap_or(error).to_string();
    cause.lines().last().unwrap_or_default().trim_start_matches("error: ").into()
}

/// The byte that stands for a character. It keeps the character's order against each of those in
/// `named`, so ranges such as `[à-ÿ]` keep their meaning.
fn byte_for(c: char, named: &[char]) -> u8 {
    match named.binary_search(&c) {
        _ if c.is_ascii() => c as u8,
        Ok(rank) => 0x81 + 2 * rank as u8,
        Err(rank) => 0x80 + 2 * rank as u8,
    }
}

/// Collects a pattern's literal characters, from left to right.
struct Literals(Vec<Literal>);

impl ast::Visitor for Literals {
    type Output = Vec<Literal>;
    type Err = String;

    fn finish(self) -> Result<Self::Output, String> {
        Ok(self.0)
    }

    fn visit_pre(&mut self, ast: &Ast) -> Result<(), String> {
        if let Ast::Literal(literal) = ast {
            self.0.push(*literal.clone());
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), String> {
        match item {
            ClassSetItem::Literal(literal) => self.0.push(literal.clone()),
            ClassSetItem::Range(range) => self.0.extend([range.start.clone(), range.end.clone()]),
            _ => {}
        }
        Ok(())
    }
}

#[test]
fn a_dot_takes_a_whole_character_and_only_ascii_has_classes_and_case() {
    let group = |pattern, text| Regex::new(pattern).unwrap().replace_all(text, "<$1>");
    assert_eq!(group("(.{2})", "Jürgen"), "<Jü><rg><en>");
    assert_eq!(group(r"(\w+)", "Jürgen"), "<J>ü<rgen>");
    assert_eq!(group(r"([à-ö\u00fc]+)", "ßäü÷é"), "ß<äü>÷<é>");
    assert_eq!(group("(?i)(k|é)", "K\u{212a}Éé"), "<K>\u{212a}É<é>");
}
