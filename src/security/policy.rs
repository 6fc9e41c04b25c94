//! What the catalog holds of users, ACLs and quotas. A part is copied only when it changes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::acl::Acl;
use super::quota::{Entity, Quotas, Rates};
use super::scram::Credential;
use super::{Acls, Users};

#[derive(Clone, Default)]
pub struct Policy {
    pub users: Arc<Users>,
    pub acls: Arc<Acls>,
    pub quotas: Arc<Quotas>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// Replaces all of a user's credentials. With none, the user is gone.
    User {
        name: String,
        credentials: Vec<Credential>,
    },
    /// From it come the salts that unknown users are shown, which must not change at a restart.
    DecoyKey([u8; 32]),
    AclCreated(Acl),
    AclDeleted(Acl),
    /// Replaces all of an entity's rates.
    Quota {
        entity: Entity,
        rates: Rates,
    },
}

impl Change {
    pub fn is_sound(&self) -> bool {
        match self {
            Self::User { credentials, .. } => credentials.iter().all(|it| it.check().is_ok()),
            _ => true,
        }
    }
}

impl Policy {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::User { name, credentials } => {
                Arc::make_mut(&mut self.users).set(name, credentials)
            }
            Change::DecoyKey(key) => Arc::make_mut(&mut self.users).decoy_key = Some(key),
            Change::AclCreated(acl) => Arc::make_mut(&mut self.acls).insert(acl),
            Change::AclDeleted(acl) => Arc::make_mut(&mut self.acls).remove(&acl),
            Change::Quota { entity, rates } => Arc::make_mut(&mut self.quotas).set(entity, rates),
        }
    }

    /// The fewest that lead here.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let users = self.users.iter().map(|(name, credentials)| Change::User {
            name: name.into(),
            credentials: credentials.into(),
        });
        let quotas = self
            .quotas
            .iter()
            .map(|(entity, rates)| Change::Quota { entity: entity.clone(), rates: *rates });
        let key = self.users.decoy_key.map(Change::DecoyKey);
        key.into_iter().chain(users).chain(self.acls.iter().map(Change::AclCreated)).chain(quotas)
    }
}
