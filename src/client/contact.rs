//! Chooses the contact: the broker that gets the requests which any broker could answer.

use std::collections::HashSet;

use super::Cluster;
use crate::base::config::Endpoint;

/// After this many refusals, another broker is asked about the cluster. One that has lost its
/// controller goes on answering with what it last knew.
const REFUSALS_PER_CONTACT: u32 = 6;

#[derive(Default)]
pub struct Contact {
    current: Option<Endpoint>,
    /// The broker that has just failed, or been given up on.
    suspect: Option<Endpoint>,
    refusals: u32,
    has_connected: bool,
}

impl Contact {
    /// It is `None` when one of the [`Self::candidates`] must be chosen.
    pub fn current(&self) -> Option<&Endpoint> {
        self.current.as_ref()
    }

    /// Whether there has ever been a contact.
    pub fn has_connected(&self) -> bool {
        self.has_connected
    }

    pub fn suspects(&self, broker: &Endpoint) -> bool {
        self.suspect.as_ref() == Some(broker)
    }

    /// The brokers that may become the contact, the best first.
    ///
    /// Once one of several brokers has failed, the others come first, and the bootstrap list is for
    /// when all of them are gone. Until then it leads, since what a broker advertises may be out of
    /// reach from here.
    pub fn candidates(&self, cluster: &Cluster) -> Vec<Endpoint> {
        let mut learnt = cluster.learnt().clone();
        fastrand::shuffle(&mut learnt);
        let prefers_learnt = self.suspect.is_some() && learnt.len() > 1;
        let mut lists = [cluster.bootstrap.clone(), learnt];
        if prefers_learnt {
            lists.reverse();
        }
        for list in &mut lists {
            list.sort_by_key(|broker| self.suspects(broker));
        }
        let mut seen = HashSet::new();
        lists.into_iter().flatten().filter(|broker| seen.insert(broker.clone())).collect()
    }

    pub fn choose(&mut self, broker: Endpoint) {
        self.current = Some(broker);
        self.has_connected = true;
    }

    pub fn forget(&mut self) {
        self.current = None;
    }

    /// Notes that a broker, which need not be the contact, is down or silent.
    pub fn note_failure(&mut self, broker: &Endpoint) {
        self.current.take_if(|current| current == broker);
        self.suspect = Some(broker.clone());
    }

    /// Notes that a request has met a retriable error code, in a cluster of this many brokers.
    pub fn note_refusal(&mut self, brokers: usize) {
        self.refusals += 1;
        let has_had_its_turn = self.refusals.is_multiple_of(REFUSALS_PER_CONTACT);
        self.suspect = self.current.take_if(|_| has_had_its_turn && brokers > 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(port: u16) -> Endpoint {
        Endpoint { host: "kafka".into(), port }
    }

    fn cluster(bootstrap: &[u16], learnt: &[u16]) -> Cluster {
        let mut cluster = Cluster::default();
        cluster.bootstrap.extend(bootstrap.iter().copied().map(at));
        cluster.learnt().extend(learnt.iter().copied().map(at));
        cluster
    }

    fn ports(contact: &Contact, cluster: &Cluster) -> Vec<u16> {
        contact.candidates(cluster).iter().map(|broker| broker.port).collect()
    }

    #[test]
    fn after_a_failure_the_other_brokers_come_before_the_bootstrap_list() {
        let mut contact = Contact::default();
        assert_eq!(ports(&contact, &cluster(&[9, 1], &[1, 2])), [9, 1, 2]);
        contact.note_failure(&at(1));
        assert_eq!(ports(&contact, &cluster(&[9, 1], &[1, 2])), [2, 1, 9]);
        assert_eq!(ports(&contact, &cluster(&[1], &[2])), [1, 2], "a lone broker's own address");
    }

    #[test]
    fn a_contact_whose_answers_do_not_help_gives_way_if_there_is_another() {
        for (brokers, expected) in [(1, Some(&at(1))), (2, None)] {
            let mut contact = Contact::default();
            contact.choose(at(1));
            (0..REFUSALS_PER_CONTACT).for_each(|_| contact.note_refusal(brokers));
            assert_eq!(contact.current(), expected);
        }
    }
}
