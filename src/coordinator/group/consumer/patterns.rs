//! The patterns by which one group's members subscribe.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::catalog::{Snapshot, Version};
use crate::coordinator::CoordinatorContext;
use crate::coordinator::group::members::Mentions;
use crate::coordinator::patterns::Pattern;
use crate::kafka::protocol::{ErrorCode, Refusal};
use crate::security::acl::{Acl, ResourceType};

/// The patterns by their text. Each is shared with the shard's other groups that have it.
#[derive(Default)]
pub struct Patterns(BTreeMap<Rc<str>, Rc<Pattern>>);

impl Patterns {
    /// Returns `None` if there is no pattern, or the group has it already.
    pub fn get_if_new(
        &self,
        cx: CoordinatorContext<'_>,
        text: Option<&str>,
    ) -> Result<Option<Rc<Pattern>>, Refusal> {
        let new = text.filter(|text| !self.0.contains_key(*text));
        let refuse = |message| Refusal(ErrorCode::INVALID_REGULAR_EXPRESSION, message);
        new.map(|text| cx.patterns.get(text).map_err(refuse)).transpose()
    }

    pub fn insert(&mut self, pattern: Rc<Pattern>) {
        self.0.insert(pattern.text().clone(), pattern);
    }

    pub fn keep_only(&mut self, in_use: &Mentions) {
        self.0.retain(|text, _| in_use.of(text) > 0);
    }

    /// The names of the topics that the pattern with this text matches.
    pub fn matches(&self, catalog: &Snapshot, text: &str) -> Vec<Arc<str>> {
        let names = |pattern: &Rc<Pattern>| pattern.matches(catalog).iter().cloned().collect();
        self.0.get(text).map(names).unwrap_or_default()
    }

    pub fn any_matches(&self, catalog: &Snapshot, name: &str) -> bool {
        self.0.values().any(|pattern| pattern.matches(catalog).contains(name))
    }

    /// Whether the rights to a topic that any of them matches may have changed since `seen`.
    pub fn have_rights_changed(&self, catalog: &Snapshot, seen: Version) -> bool {
        self.0.values().any(|pattern| {
            // An ACL that covers any name covers the first that is not below its own. That holds for
            // the wildcard too, which sorts before every topic.
            let concerns = |acl: &Acl| {
                let matches = pattern.matches(catalog);
                let first = matches.range(Arc::from(acl.name.as_str())..).next();
                acl.kind == ResourceType::Topic && first.is_some_and(|name| acl.covers(name))
            };
            catalog.acl_changes_since(seen).is_none_or(|mut acls| acls.any(concerns))
        })
    }

    pub fn footprint(&self) -> usize {
        self.0.values().map(Pattern::footprint).sum()
    }
}
