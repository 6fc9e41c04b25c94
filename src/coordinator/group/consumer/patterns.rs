//! Subscription by pattern: which topics each of a group's patterns matches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::catalog::Snapshot;
use crate::coordinator::group::limits::MAX_PATTERNS;
use crate::coordinator::regex::Regex;
use crate::kafka::protocol::{ErrorCode, Refusal};

/// A group's compiled patterns, by their text. Members with the same pattern share one.
#[derive(Default)]
pub struct Patterns(BTreeMap<String, Pattern>);

pub struct Pattern {
    text: String,
    regex: Regex,
    matches: Vec<Arc<str>>,
    /// The catalog's count of topic changes when `matches` was found.
    topics_seen: Option<u64>,
}

impl Patterns {
    /// Compiles the pattern, or returns `None` if there is none or the group has it already.
    pub fn compile_if_new(&self, text: Option<&str>) -> Result<Option<Pattern>, Refusal> {
        let Some(text) = text.filter(|text| !self.0.contains_key(*text)) else { return Ok(None) };
        let refuse = |message| Refusal(ErrorCode::INVALID_REGULAR_EXPRESSION, message);
        if self.0.len() >= MAX_PATTERNS {
            return Err(refuse(format!("the group has {MAX_PATTERNS} patterns; use one of them")));
        }
        let regex = Regex::compile(text).map_err(refuse)?;
        Ok(Some(Pattern { text: text.into(), regex, matches: Vec::new(), topics_seen: None }))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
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

    /// Matches the patterns against the topics again if those have changed, and returns whether it
    /// did.
    pub fn refresh(&mut self, catalog: &Snapshot) -> bool {
        let changes = Some(catalog.topic_changes);
        let mut any = false;
        for pattern in self.0.values_mut().filter(|pattern| pattern.topics_seen != changes) {
            let names = catalog.topics().map(|topic| &topic.name);
            pattern.matches = names.filter(|name| pattern.regex.is_match(name)).cloned().collect();
            pattern.topics_seen = changes;
            any = true;
        }
        any
    }

    pub fn matches(&self, text: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.0.get(text).into_iter().flat_map(|found| &found.matches).map(|name| &**name)
    }

    pub fn all_matches(&self) -> impl Iterator<Item = &str> {
        self.0.keys().flat_map(|text| self.matches(text))
    }

    pub fn footprint(&self) -> usize {
        self.0.values().map(Pattern::footprint).sum()
    }
}

impl Pattern {
    pub fn footprint(&self) -> usize {
        let own = size_of::<Self>() + 2 * self.text.len();
        own + self.regex.footprint() + size_of_val(&self.matches[..])
    }
}
