//! All ACLs, arranged so that a decision reads only those of its resource and its principal.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Bound;

use super::Principal;
use super::acl::{Acl, Kind, Operation, Pattern, Permission, Resource, Rule, WILDCARD};
use crate::base::config::AuthorizerConfig;

const EVERY_USER: &str = "User:*";

type ByPrincipal = BTreeMap<String, BTreeSet<Rule>>;
type ByName = BTreeMap<String, ByPrincipal>;

#[derive(Clone, Default)]
pub struct Acls {
    by_pattern: BTreeMap<(Kind, Pattern), ByName>,
    count: usize,
}

#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub config: &'a AuthorizerConfig,
    pub principal: &'a Principal,
    pub address: IpAddr,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn contains(&self, Acl { kind, pattern, name, principal, rule }: &Acl) -> bool {
        let rules = self.named(*kind, *pattern).get(name).and_then(|it| it.get(principal));
        rules.is_some_and(|it| it.contains(rule))
    }

    pub(super) fn insert(&mut self, Acl { kind, pattern, name, principal, rule }: Acl) {
        let principals =
            self.by_pattern.entry((kind, pattern)).or_default().entry(name).or_default();
        self.count += usize::from(principals.entry(principal).or_default().insert(rule));
    }

    pub(super) fn remove(&mut self, Acl { kind, pattern, name, principal, rule }: &Acl) {
        let Some(names) = self.by_pattern.get_mut(&(*kind, *pattern)) else { return };
        let Some(principals) = names.get_mut(name) else { return };
        let Some(rules) = principals.get_mut(principal) else { return };
        self.count -= usize::from(rules.remove(rule));
        if rules.is_empty() {
            principals.remove(principal);
        }
        if principals.is_empty() {
            names.remove(name);
        }
    }

    /// Those of one resource come together.
    pub fn iter(&self) -> impl Iterator<Item = Acl> {
        let resources =
            self.by_pattern.iter().flat_map(|(key, names)| names.iter().map(move |it| (*key, it)));
        resources.flat_map(|((kind, pattern), (name, principals))| {
            principals.iter().flat_map(move |(principal, rules)| {
                rules.iter().cloned().map(move |rule| Acl {
                    kind,
                    pattern,
                    name: name.clone(),
                    principal: principal.clone(),
                    rule,
                })
            })
        })
    }

    pub fn allows(&self, asker: Asker<'_>, operation: Operation, resource: Resource<'_>) -> bool {
        if asker.config.super_users.contains(asker.principal.as_str()) {
            return true;
        }
        let mut covering = self.covering(resource).peekable();
        if covering.peek().is_none() {
            return asker.config.allows_without_acls;
        }
        let own = covering.flat_map(|it| [it.get(asker.principal.as_str()), it.get(EVERY_USER)]);
        let applying = own.flatten().flatten().filter(|it| it.applies(operation, asker.address));
        // A denial sorts first.
        applying.map(|it| it.permission).min() == Some(Permission::Allow)
    }

    /// Whether there is a name, in use or not, that this would be allowed for.
    pub fn allows_for_some_topic(&self, asker: Asker<'_>, operation: Operation) -> bool {
        let allows = |name: &str| self.allows(asker, operation, Resource::Topic(name));
        // No topic has a space in its name, so no literal ACL stands in the way of these.
        allows(" ")
            || self.named(Kind::Topic, Pattern::Prefixed).keys().any(|it| allows(&format!("{it} ")))
            || self.named(Kind::Topic, Pattern::Literal).keys().any(|it| allows(it))
    }

    fn named(&self, kind: Kind, pattern: Pattern) -> &ByName {
        static NONE: ByName = ByName::new();
        self.by_pattern.get(&(kind, pattern)).unwrap_or(&NONE)
    }

    fn covering<'a>(&'a self, resource: Resource<'a>) -> impl Iterator<Item = &'a ByPrincipal> {
        let (kind, name) = resource.kind_and_name();
        let (literal, prefixed) =
            (self.named(kind, Pattern::Literal), self.named(kind, Pattern::Prefixed));
        let exact = [literal.get(name), literal.get(WILDCARD)].into_iter().flatten();
        exact.chain(prefixes_of(name, prefixed))
    }
}

/// Goes down from `name`. A key that is no prefix shows how short the next one must be.
fn prefixes_of<'a>(name: &'a str, prefixed: &'a ByName) -> impl Iterator<Item = &'a ByPrincipal> {
    let mut limit = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (key, found) = prefixed.range::<str, _>((Bound::Unbounded, limit)).next_back()?;
            if name.starts_with(key.as_str()) {
                limit = Bound::Excluded(key.as_str());
                return Some(found);
            }
            let shared = name.bytes().zip(key.bytes()).take_while(|(a, b)| a == b).count();
            limit = Bound::Included(&name[..name.floor_char_boundary(shared)]);
        }
    })
}
