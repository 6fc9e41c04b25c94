//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::{BTreeMap, BTreeSet};

use super::{Context, Refusal, change_each, code_and_message};
use crate::base::config::ScramHash;
use crate::catalog::CatalogDraft;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::scram_credentials::*;
use crate::security::MAX_USER_BYTES;
use crate::security::scram::{Credential, SaltedPassword};

/// A mechanism's number and its new credential, or `None` to delete the one that it has.
type Edit = (i8, Option<NewCredential>);

pub fn describe_user_scram_credentials(
    cx: &Context,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let catalog = cx.shard.catalog();
    let mut mentions = BTreeMap::<_, usize>::new();
    let users = &catalog.security.users;
    for user in request.users.iter().flatten() {
        *mentions.entry(user.name.as_str()).or_default() += 1;
    }
    if mentions.is_empty() {
        mentions.extend(users.iter().map(|(name, _)| (name, 1)));
    }
    let described = mentions.into_iter().map(|(name, mentions)| {
        let found = match users.credentials(name) {
            _ if mentions > 1 => Err(duplicate("The request names the user more than once.")),
            [] => Err(not_found("There is no such user.")),
            found => Ok(found),
        };
        let describe = |credential: &Credential| DescribedCredential {
            mechanism: credential.hash as i8,
            iterations: credential.iterations as i32,
        };
        let credentials = found.iter().copied().flatten().map(describe).collect();
        let (error, error_message) = code_and_message(found);
        DescribedUser { name: name.into(), error, error_message, credentials }
    });
    DescribeUserScramCredentialsResponse { users: described.collect(), ..Default::default() }
}

/// Each user changes wholly or not at all.
pub async fn alter_user_scram_credentials(
    cx: &Context,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let mut edits = BTreeMap::<_, Vec<Edit>>::new();
    for CredentialToDelete { name, mechanism } in request.deletions {
        edits.entry(name).or_default().push((mechanism, None));
    }
    for new in request.upsertions {
        edits.entry(new.name.clone()).or_default().push((new.mechanism, Some(new)));
    }
    let outcomes =
        change_each(cx, edits.into_iter(), |draft, name, edits| edit(draft, name, edits)).await;
    let users = outcomes.map(|(name, outcome)| {
        let (error, error_message) = code_and_message(outcome);
        AlteredUser { name, error, error_message }
    });
    AlterUserScramCredentialsResponse { users: users.collect(), throttle_time_ms: 0 }
}

fn edit(draft: &mut CatalogDraft<'_>, name: &str, edits: Vec<Edit>) -> Result<(), Refusal> {
    if !(1..=MAX_USER_BYTES).contains(&name.len()) {
        return Err(unacceptable(&format!("A user's name has 1 to {MAX_USER_BYTES} bytes.")));
    }
    let mut credentials = draft.snapshot().security.users.credentials(name).to_vec();
    let mut seen = BTreeSet::new();
    for (mechanism, new) in edits {
        let unknown =
            || Refusal::new(ErrorCode::UNSUPPORTED_SASL_MECHANISM, "Unknown SCRAM mechanism.");
        let hash = ScramHash::from_number(mechanism).ok_or_else(unknown)?;
        if !seen.insert(hash) {
            return Err(duplicate("The request alters a credential more than once."));
        }
        let had_one = credentials.extract_if(.., |old| old.hash == hash).count() > 0;
        match new {
            Some(new) => credentials.push(credential(hash, new)?),
            None if had_one => {}
            None => return Err(not_found("The user has no such credential.")),
        }
    }
    Ok(draft.configure_user(name, credentials)?)
}

fn credential(hash: ScramHash, new: NewCredential) -> Result<Credential, Refusal> {
    let salted = SaltedPassword {
        hash,
        iterations: new.iterations as u32,
        salt: new.salt.to_vec(),
        key: new.salted_password.to_vec(),
    };
    // Both stored keys are HMACs under this one, so any length will do, as in Kafka.
    if salted.key.is_empty() {
        return Err(unacceptable("The salted password is empty."));
    }
    let credential = salted.credential();
    credential.check().map(|()| credential).map_err(unacceptable)
}

fn duplicate(why: &str) -> Refusal {
    Refusal::new(ErrorCode::DUPLICATE_RESOURCE, why)
}

fn not_found(why: &str) -> Refusal {
    Refusal::new(ErrorCode::RESOURCE_NOT_FOUND, why)
}

fn unacceptable(why: &str) -> Refusal {
    Refusal::new(ErrorCode::UNACCEPTABLE_CREDENTIAL, why)
}
