//! The ACLs of one principal on one pattern, arranged so that a decision reads only those for the
//! client's address.

use std::iter::successors;
use std::net::IpAddr;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::acl::{Acl, WILDCARD};
use super::network::Network;
use crate::base::shared_map::SmallSharedMap;

/// The lists are short, since the ACLs in one differ only in their operations and permissions.
#[derive(Clone, Default)]
pub(super) struct Rules {
    by_network: SmallSharedMap<Network, Vec<Arc<Acl>>>,
    /// Those for every host. An import may also bring some for host names, which never apply.
    others: Vec<Arc<Acl>>,
}

impl Rules {
    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        let by_network = self.by_network.into_iter().flat_map(|(_, acls)| acls);
        self.others.iter().chain(by_network).map(Arc::as_ref)
    }

    pub fn is_empty(&self) -> bool {
        self.others.is_empty() && self.by_network.len() == 0
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let network = Network::parse(&acl.rule.host);
        let alike = network.map_or(Some(&self.others), |network| self.by_network.get(&network));
        alike.into_iter().flatten().any(|known| known.rule == acl.rule)
    }

    /// Adds an ACL that is not here yet.
    pub fn insert(&mut self, acl: Arc<Acl>) {
        match Network::parse(&acl.rule.host) {
            Some(network) => self.by_network.get_or_default_cow(network).push(acl),
            None => self.others.push(acl),
        }
    }

    /// Removes an ACL that is here.
    pub fn remove(&mut self, acl: &Acl) {
        let is_other = |known: &Arc<Acl>| known.rule != acl.rule;
        let Some(network) = Network::parse(&acl.rule.host) else {
            return self.others.retain(is_other);
        };
        let alike = &mut self.by_network[&network];
        alike.retain(is_other);
        if alike.is_empty() {
            self.by_network.remove_cow(&network);
        }
    }

    /// Calls `visit` with each ACL whose hosts include `address`.
    ///
    /// Only one network of each size can, so this makes one search for each size that is in use.
    /// Among 500 addresses and 20 networks of `/24`, a client at 10.1.2.3 takes two: one for
    /// 10.1.2.3, and one for 10.1.2.0/24.
    pub fn visit_for_address(&self, address: IpAddr, mut visit: impl FnMut(&Acl)) {
        self.others.iter().filter(|acl| acl.rule.host == WILDCARD).for_each(|acl| visit(acl));
        if self.by_network.len() == 0 {
            return;
        }
        let mask_after = |bound| Some(self.by_network.range((bound, Unbounded)).next()?.0.mask);
        let masks = successors(mask_after(Unbounded), |mask| mask_after(Excluded(mask.last())));
        let found = masks.filter_map(|mask| self.by_network.get(&mask.network_of(address)?));
        found.flatten().for_each(|acl| visit(acl));
    }
}
