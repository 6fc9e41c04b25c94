//! The users who have a password.

use std::sync::Arc;

use super::scram::{Credential, MIN_ITERATIONS};
use crate::base::config::ScramHash;
use crate::base::shared_map::SharedMap;

pub const MAX_USER_BYTES: usize = 1024;
/// How many users are looked at for a credential that a decoy can imitate.
const MODELS: usize = 100;
/// The memory of a user, and of each credential, beyond the name and the salt.
const USER_BYTES: usize = 80;
const CREDENTIAL_BYTES: usize = size_of::<Credential>() + 128;

#[derive(Clone, Default)]
pub struct Users {
    /// Each user has at most one credential for each hash.
    by_name: SharedMap<Arc<str>, Arc<[Credential]>>,
    bytes: usize,
    /// The secret that the salts of decoys are derived from. It is set along with the first user.
    pub(super) decoy_key: Option<[u8; 32]>,
}

impl Users {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[Credential])> {
        self.by_name.into_iter().map(|(name, credentials)| (&**name, &**credentials))
    }

    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    /// The memory that the users take.
    pub fn footprint(&self) -> usize {
        self.bytes
    }

    /// The user's credentials. There are none if there is no such user.
    pub fn credentials(&self, name: &str) -> &[Credential] {
        self.by_name.get(name).map_or(&[], Arc::as_ref)
    }

    pub fn has_decoy_key(&self) -> bool {
        self.decoy_key.is_some()
    }

    pub(super) fn set(&mut self, name: String, credentials: Vec<Credential>) {
        let footprint = |credentials: &[Credential]| {
            let each = credentials.iter().map(|one| CREDENTIAL_BYTES + one.salt.len());
            USER_BYTES + name.len() + each.sum::<usize>()
        };
        self.bytes -= self.by_name.remove_cow(name.as_str()).map_or(0, |old| footprint(&old));
        if !credentials.is_empty() {
            self.bytes += footprint(&credentials);
            self.by_name.insert_cow(name.into(), credentials.into());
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
        let models = || self.iter().take(MODELS).flat_map(|(_, credentials)| credentials);
        let model = models().find(fits).or_else(|| models().next());
        let hash = hash.or(model.map(|model| model.hash)).unwrap_or(ScramHash::Sha256);
        let iterations = model.map_or(MIN_ITERATIONS, |model| model.iterations);
        let decoy = Credential::decoy(&self.decoy_key.unwrap_or_default(), name, hash, iterations);
        self.credentials(name).iter().find(fits).map_or((decoy, false), |real| (real.clone(), true))
    }
}
