//! All ACLs, arranged so that a decision reads only those of its resource and its principal.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::{from_fn, repeat};
use std::net::IpAddr;
use std::ops::Bound;

use super::Principal;
use super::acl::{
    AccessControlEntry, Acl, EVERY_USER, Operation, PatternType, Permission, Resource,
    ResourceType, WILDCARD,
};
use crate::base::config::AuthorizerConfig;

type ByPrincipal = BTreeMap<String, BTreeSet<AccessControlEntry>>;
type ByName = BTreeMap<String, ByPrincipal>;

/// The ACLs, by the type of resource and of pattern, then by name, then by principal.
#[derive(Clone, Default)]
pub struct Acls {
    by_pattern: BTreeMap<(ResourceType, PatternType), ByName>,
    count: usize,
}

/// Who is making a request, and the authorizer's settings that it is decided under.
#[derive(Clone, Copy)]
pub struct AclRequester<'a> {
    pub config: &'a AuthorizerConfig,
    pub principal: &'a Principal,
    pub address: IpAddr,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn contains(&self, Acl { kind, pattern, name, principal, rule }: &Acl) -> bool {
        let principals = self.by_name(*kind, *pattern).get(name);
        principals.and_then(|all| all.get(principal)).is_some_and(|rules| rules.contains(rule))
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

    /// Every ACL. Those of one resource come together.
    pub fn iter(&self) -> impl Iterator<Item = Acl> {
        let all = self.by_pattern.iter();
        let resources = all.flat_map(|(&key, names)| repeat(key).zip(names));
        resources.flat_map(|((kind, pattern), (name, principals))| {
            let rules = principals.iter().flat_map(|(key, rules)| repeat(key).zip(rules));
            rules.map(move |(principal, rule)| {
                let [name, principal] = [name, principal].map(String::clone);
                Acl { kind, pattern, name, principal, rule: rule.clone() }
            })
        })
    }

    /// Decides as Kafka's `StandardAuthorizer` does. A super user may do anything. A resource that
    /// no ACL covers goes by `allow.everyone.if.no.acl.found`. Otherwise it takes a grant, and no
    /// denial.
    pub fn allows(
        &self,
        who: AclRequester<'_>,
        operation: Operation,
        resource: Resource<'_>,
    ) -> bool {
        let AclRequester { config, principal, address } = who;
        if config.super_users.contains(principal.as_str()) {
            return true;
        }
        let mut covering = self.covering(resource).peekable();
        if covering.peek().is_none() {
            return config.allows_without_acls;
        }
        let own = covering.flat_map(|acls| [acls.get(principal.as_str()), acls.get(EVERY_USER)]);
        let applying = own.flatten().flatten().filter(|rule| rule.applies(operation, address));
        // `Deny` sorts first, so one denial beats any number of grants.
        applying.map(|rule| rule.permission).min() == Some(Permission::Allow)
    }

    /// Whether there is a topic name, in use or not, that `operation` would be allowed for.
    pub fn allows_for_some_topic(&self, who: AclRequester<'_>, operation: Operation) -> bool {
        let allows = |name: &str| self.allows(who, operation, Resource::Topic(name));
        let names = |pattern| self.by_name(ResourceType::Topic, pattern).keys();
        // No topic has a space in its name, so no literal ACL can deny the first two kinds of name.
        allows(" ")
            || names(PatternType::Prefixed).any(|prefix| allows(&format!("{prefix} ")))
            || names(PatternType::Literal).any(|name| allows(name))
    }

    fn by_name(&self, kind: ResourceType, pattern: PatternType) -> &ByName {
        static NONE: ByName = ByName::new();
        self.by_pattern.get(&(kind, pattern)).unwrap_or(&NONE)
    }

    /// The ACLs of each pattern that matches `resource`.
    fn covering<'a>(&'a self, resource: Resource<'a>) -> impl Iterator<Item = &'a ByPrincipal> {
        let (kind, name) = resource.kind_and_name();
        let literal = self.by_name(kind, PatternType::Literal);
        let exact = [literal.get(name), literal.get(WILDCARD)].into_iter().flatten();
        exact.chain(prefixes_of(name, self.by_name(kind, PatternType::Prefixed)))
    }
}

/// The values of the keys that are prefixes of `name`, longest first.
///
/// It walks down the map from `name`, and a key that is not a prefix shows how short the next one
/// must be. For `abd`, the key `abcz` shares only `ab`, so the walk skips to `ab`.
fn prefixes_of<'a>(name: &'a str, prefixed: &'a ByName) -> impl Iterator<Item = &'a ByPrincipal> {
    let mut limit = Bound::Included(name);
    from_fn(move || {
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
