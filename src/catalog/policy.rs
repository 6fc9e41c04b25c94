//! Planning a change to users, ACLs or quotas.

use super::Draft;
use super::record::Record;
use crate::security::acl::Acl;
use crate::security::quota::{Entity, Rates};
use crate::security::scram::Credential;
use crate::security::{self, Change};

/// Of each of the three. They are all in memory, and a change copies those of its kind.
const MOST: usize = 100_000;

#[derive(Debug, thiserror::Error)]
#[error("The broker has {MOST} {0}, and takes no more. Delete some first.")]
pub struct Full(&'static str);

impl Draft<'_> {
    /// With no credentials, the user is deleted.
    pub fn configure_user(
        &mut self,
        name: &str,
        mut credentials: Vec<Credential>,
    ) -> Result<(), Full> {
        let users = &self.snapshot.policy.users;
        if users.credentials(name).is_empty() && users.iter().len() >= MOST {
            return Err(Full("users"));
        }
        if !users.has_decoy_key() {
            self.apply(Record::Security(Change::DecoyKey(security::random())));
        }
        credentials.sort_by_key(|it| it.hash);
        self.apply(Record::Security(Change::User { name: name.into(), credentials }));
        Ok(())
    }

    pub fn create_acl(&mut self, acl: Acl) -> Result<(), Full> {
        match &self.snapshot.policy.acls {
            acls if acls.contains(&acl) => {}
            acls if acls.count() >= MOST => return Err(Full("ACLs")),
            _ => self.apply(Record::Security(Change::AclCreated(acl))),
        }
        Ok(())
    }

    pub fn delete_acl(&mut self, acl: Acl) {
        self.apply(Record::Security(Change::AclDeleted(acl)));
    }

    pub fn configure_quota(&mut self, entity: Entity, rates: Rates) -> Result<(), Full> {
        let quotas = &self.snapshot.policy.quotas;
        match quotas.of(&entity) {
            old if old == rates => {}
            [None, None] if quotas.iter().len() >= MOST => return Err(Full("quotas")),
            _ => self.apply(Record::Security(Change::Quota { entity, rates })),
        }
        Ok(())
    }
}
