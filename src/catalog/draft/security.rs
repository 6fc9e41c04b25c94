//! Planning a change to users, ACLs or quotas.

use super::Draft;
use crate::catalog::record::Record;
use crate::security::acl::Acl;
use crate::security::quota::{Entity, Rates};
use crate::security::scram::Credential;
use crate::security::{self, Change};

/// The most users, the most ACLs, and the most quotas. They are all in memory, and a change copies
/// all those of its kind.
const MAX_ENTRIES: usize = 100_000;

/// The limit on users, ACLs or quotas has been reached. The text is sent to the client.
#[derive(Debug, thiserror::Error)]
#[error("The broker has {MAX_ENTRIES} {0}, and takes no more. Delete some first.")]
pub struct Full(&'static str);

impl Draft<'_> {
    /// Replaces all of a user's credentials. With none, the user is deleted.
    pub fn configure_user(
        &mut self,
        name: &str,
        mut credentials: Vec<Credential>,
    ) -> Result<(), Full> {
        let users = &self.snapshot.policy.users;
        if users.credentials(name).is_empty() && users.iter().len() >= MAX_ENTRIES {
            return Err(Full("users"));
        }
        if !users.has_decoy_key() {
            self.apply(Record::Security(Change::DecoyKey(security::random())));
        }
        credentials.sort_by_key(|credential| credential.hash);
        self.apply(Record::Security(Change::User { name: name.into(), credentials }));
        Ok(())
    }

    pub fn create_acl(&mut self, acl: Acl) -> Result<(), Full> {
        match &self.snapshot.policy.acls {
            acls if acls.contains(&acl) => {}
            acls if acls.count() >= MAX_ENTRIES => return Err(Full("ACLs")),
            _ => self.apply(Record::Security(Change::AclCreated(acl))),
        }
        Ok(())
    }

    pub fn delete_acl(&mut self, acl: Acl) {
        self.apply(Record::Security(Change::AclDeleted(acl)));
    }

    /// Replaces all of an entity's rates. With none, its quota is deleted.
    pub fn configure_quota(&mut self, entity: Entity, rates: Rates) -> Result<(), Full> {
        let quotas = &self.snapshot.policy.quotas;
        match quotas.of(&entity) {
            old if old == rates => {}
            [None, None] if quotas.iter().len() >= MAX_ENTRIES => return Err(Full("quotas")),
            _ => self.apply(Record::Security(Change::Quota { entity, rates })),
        }
        Ok(())
    }
}
