//! Subscription by pattern, in RE2's syntax. Each is compiled to an automaton of bounded size, so
//! matching a topic takes one step for each byte of its name, whatever the pattern.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::sync::Arc;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, MatchKind};

use super::Refusal;
use crate::catalog::Snapshot;
use crate::coordinator::limits::{MAX_AUTOMATON_BYTES, MAX_COMPILING_STEPS, MAX_PATTERNS};
use crate::protocol::ErrorCode;

#[derive(Default)]
pub struct Patterns(BTreeMap<String, Pattern>);

pub struct Pattern {
    text: String,
    automaton: dense::DFA<Vec<u32>>,
    matches: Vec<Arc<str>>,
    /// The catalog's count of topic changes when `matches` was found.
    topics_seen: Option<u64>,
}

impl Patterns {
    pub fn compile_if_new(&self, text: Option<&str>) -> Result<Option<Pattern>, Refusal> {
        let Some(text) = text.filter(|text| !self.0.contains_key(*text)) else { return Ok(None) };
        let refuse = |message| Refusal(ErrorCode::INVALID_REGULAR_EXPRESSION, message);
        if self.0.len() >= MAX_PATTERNS {
            return Err(refuse(format!("the group has {MAX_PATTERNS} patterns; use one of them")));
        }
        Pattern::compile(text).map(Some).map_err(refuse)
    }

    pub fn insert(&mut self, pattern: Pattern) {
        self.0.insert(pattern.text.clone(), pattern);
    }

    pub fn keep_only<'a>(&mut self, in_use: impl Iterator<Item = &'a str>) {
        if !self.0.is_empty() {
            let in_use: BTreeSet<_> = in_use.collect();
            self.0.retain(|text, _| in_use.contains(text.as_str()));
        }
    }

    /// Tells if there was anything to do.
    pub fn refresh(&mut self, catalog: &Snapshot) -> bool {
        let (changes, mut any) = (Some(catalog.topic_changes), false);
        for pattern in self.0.values_mut().filter(|it| it.topics_seen != changes) {
            let names = catalog.topics().map(|topic| &topic.name);
            pattern.matches = names.filter(|name| pattern.is_match(name)).cloned().collect();
            (pattern.topics_seen, any) = (changes, true);
        }
        any
    }

    pub fn matches(&self, text: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.0.get(text).into_iter().flat_map(|it| &it.matches).map(|name| &**name)
    }

    pub fn all_matches(&self) -> impl Iterator<Item = &str> {
        self.0.keys().flat_map(|text| self.matches(text))
    }

    pub fn footprint(&self) -> usize {
        self.0.values().map(Pattern::footprint).sum()
    }
}

impl Pattern {
    fn compile(text: &str) -> Result<Self, String> {
        let automaton = build(&unquote(text)).map_err(|error| {
            let causes = std::iter::successors(Some(&*error), |&it| it.source());
            // A syntax error begins with a picture of the pattern.
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("the pattern cannot be used ({cause}); write a simpler one, in RE2's syntax")
        })?;
        Ok(Self { text: text.into(), automaton, matches: Vec::new(), topics_seen: None })
    }

    /// The whole name must match.
    fn is_match(&self, name: &str) -> bool {
        let automaton = &self.automaton;
        automaton.start_state(&start::Config::new().anchored(Anchored::Yes)).is_ok_and(|start| {
            let end = name.bytes().fold(start, |state, byte| automaton.next_state(state, byte));
            automaton.is_match_state(automaton.next_eoi_state(end))
        })
    }

    pub fn footprint(&self) -> usize {
        let own = size_of::<Self>() + 2 * self.text.len();
        own + self.automaton.memory_usage() + size_of_val(&self.matches[..])
    }
}

/// Each transition that is worked out may follow every empty edge of the pattern, and so the more
/// of those there are, the fewer transitions are allowed.
fn build(text: &str) -> Result<dense::DFA<Vec<u32>>, Box<dyn Error>> {
    let nfa = thompson::NFA::compiler()
        // Topics' names are ASCII.
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .configure(
            thompson::Config::new()
                .utf8(false)
                .which_captures(thompson::WhichCaptures::None)
                .nfa_size_limit(Some(MAX_AUTOMATON_BYTES)),
        )
        .build(text)?;
    let empty_edges = nfa.states().iter().map(|state| match state {
        thompson::State::Union { alternates } => alternates.len(),
        state => 2 * usize::from(state.is_epsilon()),
    });
    let transitions = MAX_COMPILING_STEPS / empty_edges.sum::<usize>().max(1);
    let config = dense::Config::new()
        .match_kind(MatchKind::All)
        .start_kind(StartKind::Anchored)
        .accelerate(false)
        .dfa_size_limit(Some(MAX_AUTOMATON_BYTES.min(transitions * size_of::<u32>())))
        .determinize_size_limit(Some(MAX_AUTOMATON_BYTES / 4));
    Ok(dense::Builder::new().configure(config).build_from_nfa(&nfa)?)
}

/// Spells out `\Q…\E`, which Java's `Pattern.quote` writes and RE2 understands.
fn unquote(text: &str) -> String {
    let (mut out, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        out.push_str(before);
        if let Some(quoted) = after.strip_prefix('Q') {
            let literal;
            (literal, rest) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            out.extend(literal.bytes().map(|byte| format!(r"\x{byte:02x}")));
        } else {
            let escaped;
            (escaped, rest) = after.split_at(after.ceil_char_boundary(1));
            out.extend(["\\", escaped]);
        }
    }
    out + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        for (pattern, yes, no) in [
            ("orders", "orders", "orders-eu"),
            ("orders.*", "orders-eu", "old-orders"),
            ("a|ab", "ab", "abc"),
            ("a.*?", "abc", "b"),
            (r"(^a\d+)|(^b$)", "a12", "bb"),
            ("(?i)orders", "ORDERS", "order"),
            (r"\Qa.b\E.", "a.bc", "axbc"),
            (r"\Qa.b", "a.b", "axb"),
            (r"a|\\Q", "a", "Q"),
            ("[^_].*", "orders", "__consumer_offsets"),
            ("(a+)+b", "aab", &"a".repeat(249)),
        ] {
            let compiled = Pattern::compile(pattern).unwrap();
            assert!(compiled.is_match(yes) && !compiled.is_match(no), "{pattern}");
        }
    }

    #[test]
    fn a_long_list_of_names_fits() {
        let names: Vec<_> = (0..150).map(|it| format!("{it}-billing.invoice-events.v1")).collect();
        let compiled = Pattern::compile(&names.join("|")).unwrap();
        assert!(names.iter().all(|name| compiled.is_match(name)));
    }

    #[test]
    fn a_broken_or_explosive_pattern_is_refused_with_its_cause() {
        let deep = format!("{}a{}", "(".repeat(10_000), ")".repeat(10_000));
        for (pattern, cause) in [
            ("(", "unclosed group"),
            ("a)|(b", "unopened group"),
            ("a\\", "incomplete escape"),
            ("(?=a)b", "look-around"),
            (r"(a)\1", "backreferences"),
            ("((a{1000}){1000}){1000}", "limit"),
            ("[ab]*a[ab]{40}", "limit"),
            ("[ab]*a[ab]{9}(?:c?){1000}", "limit"),
            ("(?:(?:|b?){1000}[a-z]){9}", "limit"),
            (&deep, "nested"),
        ] {
            let message = Pattern::compile(pattern).err().unwrap();
            assert!(message.contains(cause) && message.len() < 200, "{message}");
        }
    }
}
