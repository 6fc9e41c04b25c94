//! The users who have a password.

use std::collections::BTreeMap;

use super::scram::{Credential, MIN_ITERATIONS};
use crate::base::config::Hash;

pub const MAX_USER_BYTES: usize = 1024;
/// How many users are looked at for a credential that a decoy can imitate.
const MODELS: usize = 100;

#[derive(Clone, Default)]
pub struct Users {
    /// At most one credential for each hash.
    by_name: BTreeMap<String, Vec<Credential>>,
    pub(super) decoy_key: Option<[u8; 32]>,
}

impl Users {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &[Credential])> {
        self.by_name.iter().map(|(name, credentials)| (name.as_str(), credentials.as_slice()))
    }

    /// Empty if there is no such user.
    pub fn credentials(&self, name: &str) -> &[Credential] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn has_decoy_key(&self) -> bool {
        self.decoy_key.is_some()
    }

    pub(super) fn set(&mut self, name: String, credentials: Vec<Credential>) {
        match credentials.is_empty() {
            true => self.by_name.remove(&name),
            false => self.by_name.insert(name, credentials),
        };
    }

    /// For a stranger, one that looks as real and that no password matches. `None` takes any hash.
    pub(super) fn credential_or_decoy(&self, name: &str, hash: Option<Hash>) -> (Credential, bool) {
        let find = |all: &[Credential]| {
            all.iter().find(|it| hash.is_none_or(|hash| it.hash == hash)).cloned()
        };
        let models = || self.by_name.values().take(MODELS);
        let model = models().find_map(|it| find(it)).or_else(|| models().flatten().next().cloned());
        let hash = hash.or(model.as_ref().map(|it| it.hash)).unwrap_or(Hash::Sha256);
        let iterations = model.map_or(MIN_ITERATIONS, |it| it.iterations);
        let decoy = Credential::decoy(&self.decoy_key.unwrap_or_default(), name, hash, iterations);
        find(self.credentials(name)).map_or((decoy, false), |real| (real, true))
    }
}
