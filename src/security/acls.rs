//! All ACLs, arranged so that a decision reads only those of its resource and its principal, and a
//! search only those that it may return.

use std::collections::BTreeMap;
use std::iter::from_fn;
use std::net::IpAddr;
use std::ops::Bound;
use std::sync::Arc;

use super::Principal;
use super::acl::{
    Acl, AclBindingFilter, EVERY_USER, Operation, PatternType, Permission, Resource, ResourceType,
    WILDCARD,
};
use super::acl_rules::Rules;
use crate::base::config::AuthorizerConfig;
use crate::base::shared_map::{SharedMap, SmallSharedMap};

/// The memory of an ACL that shares its pattern with no other, beyond its text.
const ACL_BYTES: usize = 600;

type ByPrincipal = SmallSharedMap<Arc<str>, Rules>;
type ByName = SharedMap<Arc<str>, ByPrincipal>;
/// A principal, and what an ACL allows or denies it.
type Right = (Arc<str>, ResourceType, Operation, Permission);

/// A clone shares the ACLs, and a change copies only a few nodes of the maps that it touches.
#[derive(Clone, Default)]
pub struct Acls {
    /// The ACLs, by the type of resource and of pattern, then by name, then by principal.
    by_pattern: BTreeMap<(ResourceType, PatternType), ByName>,
    /// The same ACLs, for the questions that name no resource.
    by_right: SharedMap<Right, SmallSharedMap<Arc<Acl>, ()>>,
    count: usize,
    bytes: usize,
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

    /// The memory that the ACLs take.
    pub fn footprint(&self) -> usize {
        self.bytes
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let principals = self.by_name(acl.kind, acl.pattern).and_then(|all| all.get(&*acl.name));
        principals.and_then(|all| all.get(&*acl.principal)).is_some_and(|rules| rules.contains(acl))
    }

    pub(super) fn insert(&mut self, acl: Acl) {
        if self.contains(&acl) {
            return;
        }
        self.count += 1;
        self.bytes += footprint(&acl);
        let acl = Arc::new(acl);
        let right = right(&acl);
        let names = self.by_pattern.entry((acl.kind, acl.pattern)).or_default();
        let principals = names.get_or_default_cow(acl.name.as_str().into());
        principals.get_or_default_cow(right.0.clone()).insert(acl.clone());
        self.by_right.get_or_default_cow(right).insert_cow(acl, ());
    }

    pub(super) fn remove(&mut self, acl: &Acl) {
        if !self.contains(acl) {
            return;
        }
        self.count -= 1;
        self.bytes -= footprint(acl);
        let names = self.by_pattern.entry((acl.kind, acl.pattern)).or_default();
        let principals = &mut names[&*acl.name];
        let rules = &mut principals[&*acl.principal];
        rules.remove(acl);
        if rules.is_empty() {
            principals.remove_cow(&*acl.principal);
        }
        if principals.len() == 0 {
            names.remove_cow(&*acl.name);
        }
        let right = right(acl);
        let alike = &mut self.by_right[&right];
        alike.remove_cow(acl);
        if alike.len() == 0 {
            self.by_right.remove_cow(&right);
        }
    }

    /// Every ACL. Those of one pattern come together.
    pub fn iter(&self) -> impl Iterator<Item = Acl> {
        self.by_pattern.values().flatten().flat_map(|(_, principals)| acls_in(principals)).cloned()
    }

    /// The ACLs that `filter` selects, in order. If it names a resource or a principal, no others
    /// are looked at.
    pub fn matching<'a>(&'a self, filter: &'a AclBindingFilter) -> Vec<&'a Acl> {
        let mut found = Vec::new();
        let mut keep_if_wanted = |acl| found.extend(filter.matches(acl).then_some(acl));
        let wanted = self.by_pattern.iter().filter(|((kind, pattern), _)| {
            filter.kind.is_none_or(|wanted| wanted == *kind)
                && filter.pattern.is_none_or(|wanted| wanted == *pattern)
        });
        match (&filter.name, &filter.principal) {
            (Some(name), principal) => {
                let patterns = wanted.flat_map(|((_, pattern), names)| match pattern {
                    _ if !filter.finds_covering => Vec::from_iter(names.get(&**name)),
                    PatternType::Literal => literals_for(name, names).collect(),
                    PatternType::Prefixed => prefixes_of(name, names).collect(),
                });
                for principals in patterns {
                    if let Some(principal) = principal {
                        let own = principals.get(&**principal).into_iter().flat_map(Rules::iter);
                        own.for_each(&mut keep_if_wanted);
                    } else {
                        acls_in(principals).for_each(&mut keep_if_wanted);
                    }
                }
            }
            (None, Some(principal)) => self.of_principal(principal).for_each(keep_if_wanted),
            (None, None) => {
                let patterns = wanted.flat_map(|(_, names)| names);
                patterns.flat_map(|(_, principals)| acls_in(principals)).for_each(keep_if_wanted);
            }
        }
        found.sort();
        found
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
        let mut is_covered = false;
        let mut is_granted = false;
        let mut is_denied = false;
        self.visit_covering(resource, |principals| {
            is_covered = true;
            let own = [principal.as_str(), EVERY_USER].map(|name| principals.get(name));
            for rules in own.into_iter().flatten() {
                rules.visit_for_address(address, |Acl { rule, .. }| match rule.permission {
                    Permission::Allow => is_granted |= rule.covers(operation),
                    Permission::Deny => is_denied |= rule.covers(operation),
                });
            }
        });
        if is_covered { is_granted && !is_denied } else { config.allows_without_acls }
    }

    /// Whether there is a topic name, in use or not, that `operation` would be allowed for.
    pub fn allows_for_some_topic(&self, who: AclRequester<'_>, operation: Operation) -> bool {
        let allows = |name: &str| self.allows(who, operation, Resource::Topic(name));
        let grants = |principal: &str, granted| {
            let right = (principal.into(), ResourceType::Topic, granted, Permission::Allow);
            self.by_right.get(&right)
        };
        let granted = Operation::ALL.iter().filter(|granted| granted.allows(operation));
        let own = granted.flat_map(|granted| {
            [who.principal.as_str(), EVERY_USER].map(|to| grants(to, *granted))
        });
        // No topic has a space in its name, so no literal ACL can deny a name that ends in one.
        allows(" ")
            || own.flatten().flatten().any(|(grant, ())| match grant.pattern {
                PatternType::Literal => allows(&grant.name),
                PatternType::Prefixed => allows(&format!("{} ", grant.name)),
            })
    }

    fn by_name(&self, kind: ResourceType, pattern: PatternType) -> Option<&ByName> {
        self.by_pattern.get(&(kind, pattern))
    }

    fn of_principal<'a>(&'a self, principal: &str) -> impl Iterator<Item = &'a Acl> {
        let first: Right =
            (principal.into(), ResourceType::ALL[0], Operation::ALL[0], Permission::ALL[0]);
        let rights = self.by_right.range(first..);
        let own = rights.take_while(move |((holder, ..), _)| **holder == *principal);
        own.flat_map(|(_, acls)| acls).map(|(acl, ())| &**acl)
    }

    /// Calls `visit` with the ACLs of each pattern that matches `resource`.
    fn visit_covering(&self, resource: Resource<'_>, mut visit: impl FnMut(&ByPrincipal)) {
        let (kind, name) = resource.kind_and_name();
        if let Some(names) = self.by_name(kind, PatternType::Literal) {
            literals_for(name, names).for_each(&mut visit);
        }
        if let Some(names) = self.by_name(kind, PatternType::Prefixed) {
            prefixes_of(name, names).for_each(visit);
        }
    }
}

fn right(Acl { kind, principal, rule, .. }: &Acl) -> Right {
    (principal.as_str().into(), *kind, rule.operation, rule.permission)
}

fn footprint(Acl { name, principal, rule, .. }: &Acl) -> usize {
    ACL_BYTES + 2 * (name.len() + principal.len()) + rule.host.len()
}

fn acls_in(principals: &ByPrincipal) -> impl Iterator<Item = &Acl> {
    principals.into_iter().flat_map(|(_, rules)| rules.iter())
}

/// The values of `name` itself and of the wildcard.
fn literals_for<'a>(
    name: &str,
    literal: &'a ByName,
) -> impl Iterator<Item = &'a ByPrincipal> + use<'a> {
    let own = literal.get(name).filter(|_| name != WILDCARD);
    own.into_iter().chain(literal.get(WILDCARD))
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
            if name.starts_with(&**key) {
                limit = Bound::Excluded(&**key);
                return Some(found);
            }
            let shared = name.bytes().zip(key.bytes()).take_while(|(a, b)| a == b).count();
            limit = Bound::Included(&name[..name.floor_char_boundary(shared)]);
        }
    })
}
