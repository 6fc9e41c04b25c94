//! Planning a change to users, ACLs or quotas.

use super::CatalogDraft;
use crate::catalog::limits::{EntryKind, EntryLimitError};
use crate::catalog::record::CatalogRecord::Security;
use crate::security::acl::Acl;
use crate::security::quota::{QuotaEntity, Rates};
use crate::security::scram::Credential;
use crate::security::{self, SecurityRecord};

impl CatalogDraft<'_> {
    /// Replaces all of a user's credentials. With none, the user is deleted.
    pub fn configure_user(
        &mut self,
        name: &str,
        mut credentials: Vec<Credential>,
    ) -> Result<(), EntryLimitError> {
        let users = &self.snapshot.security.users;
        if users.credentials(name).is_empty() {
            self.check_room_for(EntryKind::Users)?;
        }
        if !users.has_decoy_key() {
            self.apply(Security(SecurityRecord::DecoyKey(security::random())));
        }
        credentials.sort_by_key(|credential| credential.hash);
        self.apply(Security(SecurityRecord::User { name: name.into(), credentials }));
        Ok(())
    }

    pub fn create_acl(&mut self, acl: Acl) -> Result<(), EntryLimitError> {
        if !self.snapshot.security.acls.contains(&acl) {
            self.check_room_for(EntryKind::Acls)?;
            self.apply(Security(SecurityRecord::AclCreated(acl)));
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
    ) -> Result<(), EntryLimitError> {
        let old = self.snapshot.security.quotas.rates(&entity);
        if old == rates {
            return Ok(());
        } else if old == Rates::default() {
            self.check_room_for(EntryKind::Quotas)?;
        }
        self.apply(Security(SecurityRecord::Quota { entity, rates }));
        Ok(())
    }
}
