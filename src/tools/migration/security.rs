//! Translating Kafka's users, ACLs and quotas into ours.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;

use super::error::{MigrationError, listing};
use super::image::MetadataImage;
use crate::base::config::ScramHash;
use crate::security::acl::Acl;
use crate::security::quota::{QuotaEntity, QuotaType, Rates};
use crate::security::scram::Credential;
use crate::security::{self, SecurityRecord};

/// Returns the records that give a new catalog what `image` has. Adds notes on what is left out.
pub fn translate(
    image: &MetadataImage,
    notes: &mut Vec<String>,
) -> Result<Vec<SecurityRecord>, MigrationError> {
    let mut records = users(image, notes);
    for acl in image.acls.values() {
        // Even an ACL that CreateAcls would refuse here is kept, since it may be a denial.
        let unknown = |_| MigrationError::UnknownAcl(acl.name.clone());
        records.push(SecurityRecord::AclCreated(Acl::from_wire(acl.clone()).map_err(unknown)?));
    }
    if !image.acls.is_empty() {
        let note = "the ACLs are in force only if the broker is given authorizer.class.name";
        notes.push(note.into());
    }
    records.extend(quotas(image, notes));
    Ok(records)
}

fn users(image: &MetadataImage, notes: &mut Vec<String>) -> Vec<SecurityRecord> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    let mut left_out = Vec::new();
    for user in image.users.values() {
        let credential = ScramHash::from_number(user.mechanism).map(|hash| Credential {
            hash,
            iterations: user.iterations as u32,
            salt: user.salt.to_vec(),
            stored_key: user.stored_key.to_vec(),
            server_key: user.server_key.to_vec(),
        });
        match credential.filter(|credential| credential.check().is_ok()) {
            Some(credential) => users.entry(user.name.clone()).or_default().push(credential),
            None => left_out.push(user.name.clone()),
        }
    }
    let note = "a password of each of these is not usable; set it with `sapwood user add`:";
    notes.extend(listing(&left_out, note));
    let key = (!users.is_empty()).then(|| SecurityRecord::DecoyKey(security::random()));
    let users =
        users.into_iter().map(|(name, credentials)| SecurityRecord::User { name, credentials });
    key.into_iter().chain(users).collect()
}

fn quotas(image: &MetadataImage, notes: &mut Vec<String>) -> Vec<SecurityRecord> {
    let mut quotas = BTreeMap::<_, Rates>::new();
    let mut left_out = BTreeSet::new();
    for ((parts, key), value) in &image.quotas {
        match (QuotaEntity::from_parts(parts.clone()), QuotaType::from_key(key)) {
            (Some(entity), Some(quota_type)) => {
                quotas.entry(entity).or_default()[quota_type as usize] =
                    NonZero::new(value.ceil() as u64);
            }
            _ => left_out.extend([key.clone()]),
        }
    }
    let note = "left out, since there are no such quotas here:";
    notes.extend(listing(&Vec::from_iter(left_out), note));
    quotas.into_iter().map(|(entity, rates)| SecurityRecord::Quota { entity, rates }).collect()
}
