//! The users who have a password.

use std::collections::BTreeMap;

use super::scram::{Credential, MIN_ITERATIONS};
use crate::base::config::ScramHash;

pub const MAX_USER_BYTES: usize = 1024;
/// How many users are looked at for a credential that a decoy can imitate.
const MODELS: usize = 100;

#[derive(Clone, Default)]
pub struct Users {
    /// Each user has at most one credential for each hash.
    by_name: BTreeMap<String, Vec<Credential>>,
    /// The secret that the salts of decoys are derived from. It is set along with the first user.
    pub(super) decoy_key: Option<[u8; 32]>,
}

impl Users {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &[Credential])> {
        self.by_name.iter().map(|(name, credentials)| (name.as_str(), credentials.as_slice()))
    }

    /// The user's credentials. There are none if there is no such user.
    pub fn credentials(&self, name: &str) -> &[Credential] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn has_decoy_key(&self) -> bool {
        self.decoy_key.is_some()
    }

    pub(super) fn set(&mut self, name: String, credentials: Vec<Credential>) {
        if credentials.is_empty() {
            self.by_name.remove(&name);
        } else {
            self.by_name.insert(name, credentials);
        }
    }

    /// The user's credential for `hash`, or for any hash if that is `None`, and whether it is real.
    ///
    /// An unknown user gets a decoy that looks real and that no password matches, so that a client
    /// cannot learn which users exist. The decoy is made for a known user too, so the time taken
    /// tells nothing.
    pub(super) fn credential_or_decoy(
        &self,
        name: &str,
        hash: Option<ScramHash>,
    ) -> (Credential, bool) {
        let fits = |found: &&Credential| hash.is_none_or(|hash| found.hash == hash);
        let models = || self.by_name.values().take(MODELS).flatten();
        let model = models().find(fits).or_else(|| models().next());
        let hash = hash.or(model.map(|model| model.hash)).unwrap_or(ScramHash::Sha256);
        let iterations = model.map_or(MIN_ITERATIONS, |model| model.iterations);
        let decoy = Credential::decoy(&self.decoy_key.unwrap_or_default(), name, hash, iterations);
        self.credentials(name).iter().find(fits).map_or((decoy, false), |real| (real.clone(), true))
    }
}
