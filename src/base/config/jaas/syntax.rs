//! The syntax of JAAS. A file has sections, and a section has login modules.
//!
//! ```text
//! KafkaServer {
//!     // A comment. /* This is one too. */
//!     org.apache.kafka.common.security.plain.PlainLoginModule required
//!         user_alice="secret";
//! };
//! ```

use std::collections::BTreeMap;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

pub type Options = BTreeMap<String, String>;

pub struct Module {
    pub line: usize,
    pub class: String,
    pub options: Options,
}

/// It never quotes the text, which holds passwords.
#[derive(Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub line: usize,
    pub problem: &'static str,
}

/// The login modules of each section of a file.
pub fn file(text: &str) -> Result<BTreeMap<String, Vec<Module>>, SyntaxError> {
    // DOS editors end a file with Ctrl-Z.
    let text = text.trim_end_matches('\x1a').replace("\r\n", "\n").replace('\r', "\n");
    sections(&text).map_err(|mut error| {
        if text.lines().nth(error.line - 1).is_some_and(|line| line.trim_start().starts_with('#')) {
            error.problem = "a comment starts with // here, and not with #";
        }
        error
    })
}

fn sections(text: &str) -> Result<BTreeMap<String, Vec<Module>>, SyntaxError> {
    let mut parser = Parser { rest: text, line: 1 };
    let mut sections = BTreeMap::new();
    while !parser.is_at_end() {
        let name = parser.word("expected the name of a section, such as KafkaServer")?;
        if sections.contains_key(&name) {
            return Err(parser.error("an earlier section has this name; merge the two"));
        }
        parser.expect('{', "expected { after the name of the section")?;
        let mut modules = Vec::new();
        while !parser.take('}') {
            modules.push(parser.module()?);
            parser.expect(';', "expected ; after the last option of the login module")?;
        }
        parser.expect(';', "expected ; after the } of the section")?;
        sections.insert(name, modules);
    }
    Ok(sections)
}

/// The options of a text that is one login module. Its `;` may be missing.
pub fn lone_module(text: &str) -> Option<Options> {
    let mut parser = Parser { rest: text, line: 1 };
    let module = parser.module().ok()?;
    parser.take(';');
    parser.is_at_end().then_some(module.options)
}

struct Parser<'a> {
    rest: &'a str,
    line: usize,
}

impl Parser<'_> {
    /// Takes a login module, up to its `;`.
    fn module(&mut self) -> Result<Module, SyntaxError> {
        const NO_FLAG: &str = "expected required after the class of the login module";
        const NO_OPTION: &str = r#"expected an option as name="value", or ; after the last one"#;
        let class = self.word("expected the class of a login module, or }")?;
        let line = self.line;
        if !FLAGS.contains(&&*self.word(NO_FLAG)?.to_lowercase()) {
            return Err(self.error(NO_FLAG));
        }
        let mut options = Options::new();
        while !self.is_at_end() && !self.rest.starts_with(';') {
            let name = self.word(NO_OPTION)?;
            self.expect('=', NO_OPTION)?;
            options.insert(name, self.word("expected a value in straight quotes")?);
        }
        Ok(Module { line, class, options })
    }

    /// Takes a word, bare or quoted. A curly quote, as a word processor makes it, is never part of
    /// a bare one, so that it is refused and does not become part of a password.
    fn word(&mut self, problem: &'static str) -> Result<String, SyntaxError> {
        self.skip_blanks();
        if let Some(quote) = self.rest.chars().next().filter(|first| matches!(first, '"' | '\'')) {
            let unclosed = "a quote is not closed on its line";
            return self.quoted(quote).ok_or_else(|| self.error(unclosed));
        }
        let ends_word = |&(at, next): &(usize, char)| {
            next.is_whitespace() || "=;{}\"'“”".contains(next) || self.rest[at..].starts_with("/*")
        };
        let length = self.rest.char_indices().find(ends_word).map_or(self.rest.len(), |(at, _)| at);
        if length == 0 { Err(self.error(problem)) } else { Ok(self.advance(length).into()) }
    }

    /// Takes a quoted word. Its escapes are those of Java's `StreamTokenizer`.
    fn quoted(&mut self, quote: char) -> Option<String> {
        let mut word = String::new();
        let mut rest = self.rest[1..].chars();
        loop {
            match rest.next().filter(|next| *next != '\n')? {
                '\\' => word.push(unescape(&mut rest)?),
                next if next == quote => break,
                next => word.push(next),
            }
        }
        self.advance(self.rest.len() - rest.as_str().len());
        Some(word)
    }

    fn take(&mut self, symbol: char) -> bool {
        self.skip_blanks();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    /// The error names the line of the last word, which is where the symbol is missing.
    fn expect(&mut self, symbol: char, problem: &'static str) -> Result<(), SyntaxError> {
        let error = self.error(problem);
        if self.take(symbol) { Ok(()) } else { Err(error) }
    }

    fn is_at_end(&mut self) -> bool {
        self.skip_blanks();
        self.rest.is_empty()
    }

    /// Skips white space and comments. Java takes a single `/` for the start of a comment too.
    fn skip_blanks(&mut self) {
        loop {
            let text = self
                .rest
                .trim_start_matches(|next: char| next.is_whitespace() || next == '\u{feff}');
            let after = if let Some(comment) = text.strip_prefix("/*") {
                // One that is never closed stays, and is refused. It may be part of a password.
                comment.split_once("*/").map_or(text, |(_, after)| after)
            } else if text.starts_with('/') {
                text.trim_start_matches(|next| next != '\n')
            } else {
                text
            };
            if self.advance(self.rest.len() - after.len()).is_empty() {
                return;
            }
        }
    }

    fn advance(&mut self, length: usize) -> &str {
        let (taken, rest) = self.rest.split_at(length);
        self.line += taken.matches('\n').count();
        self.rest = rest;
        taken
    }

    fn error(&self, problem: &'static str) -> SyntaxError {
        SyntaxError { line: self.line, problem }
    }
}

/// Takes what follows a backslash: a letter as in C, up to three octal digits, or any character.
fn unescape(rest: &mut std::str::Chars<'_>) -> Option<char> {
    let text = rest.as_str();
    let octal = |digits| Some((u8::from_str_radix(text.get(..digits)?, 8).ok()?, digits));
    if let Some((code, digits)) = (1..=3).rev().find_map(octal).filter(|_| !text.starts_with('+')) {
        *rest = text[digits..].chars();
        return Some(code.into());
    }
    Some(match rest.next()? {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(options: &Options) -> Vec<String> {
        options.iter().map(|(name, value)| format!("{name}|{value}")).collect()
    }

    #[test]
    fn options_are_read_quoted_or_bare_and_a_broken_one_spoils_all() {
        let text = r#"a.Module REQUIRED user_a = "p;= \"q" 'user_b c'='x"' user_d=bare;"#;
        let expected = [r#"user_a|p;= "q"#, r#"user_b c|x""#, "user_d|bare"];
        assert_eq!(listed(&lone_module(text).unwrap()), expected);
        let bad_options = ["M required a=\"b;", "M required a=“b”;", "M required a=b; N required;"];
        for text in
            ["", "a.Module", "a.Module a=b;", "M required a=b/*c;"].into_iter().chain(bad_options)
        {
            assert_eq!(lone_module(text), None, "{text}");
        }
    }

    #[test]
    fn a_file_has_comments_and_escapes_whatever_ends_its_lines() {
        let text = "// One.\nA{/* two\n*/M required a=\"//\\t\\101\\477\\+1\" // c=\"d\"\n b=x/**/;\nN optional;};";
        for ending in ["\n", "\r\n", "\r"] {
            let sections = file(&text.replace('\n', ending)).unwrap();
            let [first, second] = &sections["A"][..] else { panic!() };
            assert_eq!(listed(&first.options), ["a|//\tA'7+1", "b|x"]);
            assert_eq!((first.line, second.line, &*second.class), (3, 5, "N"));
        }
    }

    #[test]
    fn a_mistake_in_a_file_is_named_by_its_line() {
        for (text, line, expected) in [
            ("A {\nM required a=\"b\"\n};", 3, "; after the last one"),
            ("A {\nM required a=\"b\nc=\"d\";\n};", 2, "not closed"),
            ("A {\nM required;\n}\n\n", 3, "; after the }"),
            ("A {\nM a=\"b\";\n};", 2, "expected required"),
            ("A {};\nA {};", 2, "earlier section"),
            ("# Users\nA {};", 1, "starts with //"),
            ("A\nM required;", 1, "expected {"),
            ("A {\nM required;", 2, "or }"),
        ] {
            let error = file(text).err().unwrap();
            assert!(error.line == line && error.problem.contains(expected), "{text}: {error:?}");
        }
    }
}
