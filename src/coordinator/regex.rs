//! The patterns that clients send, in RE2's syntax, to subscribe to topics or to list transactions.
//! Each is compiled to a deterministic automaton of bounded size, so matching a name takes one step
//! for each of its bytes, whatever the pattern.

use std::error::Error;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, MatchKind};

/// An automaton of this size holds a list of some 150 names.
const MAX_AUTOMATON_BYTES: usize = 2 << 20;
/// This many steps take some tenths of a second, for a pattern that is made to be slow.
const MAX_COMPILING_STEPS: usize = 50_000_000;

pub struct Regex(dense::DFA<Vec<u32>>);

impl Regex {
    pub fn compile(text: &str) -> Result<Self, String> {
        build(&unquote(text)).map(Self).map_err(|error| {
            let causes = std::iter::successors(Some(&*error), |&error| error.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            // A syntax error begins with a picture of the pattern.
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("the pattern cannot be used ({cause}); write a simpler one, in RE2's syntax")
        })
    }

    /// Whether the pattern matches the whole of `name`.
    pub fn is_match(&self, name: &str) -> bool {
        let automaton = &self.0;
        automaton.start_state(&start::Config::new().anchored(Anchored::Yes)).is_ok_and(|start| {
            let end = name.bytes().fold(start, |state, byte| automaton.next_state(state, byte));
            automaton.is_match_state(automaton.next_eoi_state(end))
        })
    }

    pub fn footprint(&self) -> usize {
        self.0.memory_usage()
    }
}

/// Builds the automaton in bounded time. Working out one transition may follow every empty edge of
/// the pattern, so the more of those there are, the fewer transitions are allowed.
fn build(text: &str) -> Result<dense::DFA<Vec<u32>>, Box<dyn Error>> {
    // Topics' names are ASCII, and Unicode classes would take most of the size allowed.
    let syntax = syntax::Config::new().unicode(false).utf8(false);
    let config = thompson::Config::new().utf8(false).which_captures(thompson::WhichCaptures::None);
    let config = config.nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
    let nfa = thompson::NFA::compiler().syntax(syntax).configure(config).build(text)?;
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
fn unquote(mut rest: &str) -> String {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once('\\') {
        out.push_str(before);
        if let Some(quoted) = after.strip_prefix('Q') {
            let (literal, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            out.extend(literal.bytes().map(|byte| format!(r"\x{byte:02x}")));
            rest = after;
        } else {
            let (escaped, after) = after.split_at(after.ceil_char_boundary(1));
            out.extend(["\\", escaped]);
            rest = after;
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
            let compiled = Regex::compile(pattern).unwrap();
            assert!(compiled.is_match(yes) && !compiled.is_match(no), "{pattern}");
        }
    }

    #[test]
    fn a_long_list_of_names_fits() {
        let names: Vec<_> =
            (0..150).map(|number| format!("{number}-billing.invoice-events.v1")).collect();
        let compiled = Regex::compile(&names.join("|")).unwrap();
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
            let message = Regex::compile(pattern).err().unwrap();
            assert!(message.contains(cause) && message.len() < 200, "{message}");
        }
    }
}
