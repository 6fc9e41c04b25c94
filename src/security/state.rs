//! The part of the catalog's state machine that holds users, ACLs and quotas.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::acl::Acl;
use super::quota::{QuotaEntity, Quotas, Rates};
use super::scram::Credential;
use super::{Acls, Users};

/// Each part gets a new address when it changes, so a reader can tell that it has by comparing
/// pointers. The new part shares with the old all the entries that have not changed.
#[derive(Clone, Default)]
pub struct SecurityState {
    pub users: Arc<Users>,
    pub acls: Arc<Acls>,
    pub quotas: Arc<Quotas>,
}

/// One change. It is part of the catalog's stored format, so a new variant goes at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SecurityRecord {
    /// Replaces all of a user's credentials. With none, the user is gone.
    User { name: String, credentials: Vec<Credential> },
    /// Sets the key of the salts that unknown users are shown. It is stored because a salt that
    /// changed at a restart would show that its user does not exist.
    DecoyKey([u8; 32]),
    /// Adds an ACL, unless it is there already.
    AclCreated(Acl),
    /// Removes the ACL that equals this one.
    AclDeleted(Acl),
    /// Replaces all of an entity's rates. With none, the quota is gone.
    Quota { entity: QuotaEntity, rates: Rates },
}

impl SecurityRecord {
    /// Whether this could have been written by the broker.
    pub fn is_sound(&self) -> bool {
        let Self::User { credentials, .. } = self else { return true };
        credentials.iter().all(|credential| credential.check().is_ok())
    }
}

impl SecurityState {
    pub fn apply(&mut self, record: SecurityRecord) {
        match record {
            SecurityRecord::User { name, credentials } => {
                Arc::make_mut(&mut self.users).set(name, credentials)
            }
            SecurityRecord::DecoyKey(key) => Arc::make_mut(&mut self.users).decoy_key = Some(key),
            SecurityRecord::AclCreated(acl) => Arc::make_mut(&mut self.acls).insert(acl),
            SecurityRecord::AclDeleted(acl) => Arc::make_mut(&mut self.acls).remove(&acl),
            SecurityRecord::Quota { entity, rates } => {
                Arc::make_mut(&mut self.quotas).set(entity, rates)
            }
        }
    }

    /// The fewest records that add up to this state.
    pub fn records(&self) -> impl Iterator<Item = SecurityRecord> {
        let user = |(name, all): (&str, &[_])| SecurityRecord::User {
            name: name.into(),
            credentials: all.into(),
        };
        let quota =
            |(entity, &rates)| SecurityRecord::Quota { entity: QuotaEntity::clone(entity), rates };
        let key = self.users.decoy_key.map(SecurityRecord::DecoyKey);
        let users = key.into_iter().chain(self.users.iter().map(user));
        users
            .chain(self.acls.iter().map(SecurityRecord::AclCreated))
            .chain(self.quotas.iter().map(quota))
    }
}
