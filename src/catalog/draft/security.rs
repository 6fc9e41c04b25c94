//! Planning a change to users, ACLs or quotas.

use super::CatalogDraft;
use crate::catalog::record::CatalogRecord::Security;
use crate::security::acl::Acl;
use crate::security::quota::{QuotaEntity, Rates};
use crate::security::scram::Credential;
use crate::security::{self, SecurityRecord};

/// The most users, the most ACLs, and the most quotas. They are all in memory, and a change copies
/// all those of its kind.
const MAX_ENTRIES: usize = 100_000;

/// The limit on users, ACLs or quotas has been reached. The text is sent to the client.
#[derive(Debug, thiserror::Error)]
#[error("The broker has {MAX_ENTRIES} {0}, and takes no more. Delete some first.")]
pub struct SecurityLimitError(&'static str);

impl CatalogDraft<'_> {
    /// Replaces all of a user's credentials. With none, the user is deleted.
    pub fn configure_user(
        &mut self,
        name: &str,
        mut credentials: Vec<Credential>,
    ) -> Result<(), SecurityLimitError> {
        let users = &self.snapshot.security.users;
        if users.credentials(name).is_empty() && users.iter().len() >= MAX_ENTRIES {
            return Err(SecurityLimitError("users"));
        }
        if !users.has_decoy_key() {
            self.apply(Security(SecurityRecord::DecoyKey(security::random())));
        }
        credentials.sort_by_key(|credential| credential.hash);
        self.apply(Security(SecurityRecord::User { name: name.into(), credentials }));
        Ok(())
    }

    pub fn create_acl(&mut self, acl: Acl) -> Result<(), SecurityLimitError> {
        match &self.snapshot.security.acls {
            acls if acls.contains(&acl) => {}
            acls if acls.count() >= MAX_ENTRIES => return Err(SecurityLimitError("ACLs")),
            _ => self.apply(Security(SecurityRecord::AclCreated(acl))),
        }
        Ok(())
    }

    pub fn delete_acl(&mut self, acl: Acl) {
        self.apply(Security(SecurityRecord::AclDeleted(acl)));
    }

    /// Replaces all of an entity's rates. With none, its quota is deleted.
    pub fn configure_quota(
        &mut self,
        entity: QuotaEntity,
        rates: Rates,
    ) -> Result<(), SecurityLimitError> {
        let quotas = &self.snapshot.security.quotas;
        match quotas.rates(&entity) {
            old if old == rates => {}
            [None, None] if quotas.iter().len() >= MAX_ENTRIES => {
                return Err(SecurityLimitError("quotas"));
            }
            _ => self.apply(Security(SecurityRecord::Quota { entity, rates })),
        }
        Ok(())
    }
}
