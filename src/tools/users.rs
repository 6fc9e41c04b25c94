//! Lists and changes the SCRAM users of a running broker, or in a stopped one's data directory.

use std::error::Error;

use crate::base::config::ScramHash;
use crate::broker::data_dir::OfflineCatalog;
use crate::broker::server;
use crate::client::{Admin, ClientError};
use crate::security::scram::SaltedPassword;

/// Where the users are kept.
pub enum UserStore {
    Running(Box<Admin>),
    Stopped(Box<OfflineCatalog>),
}

/// What may be shown of a credential. A user has one for each hash function that it can log in with.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct CredentialInfo {
    pub user: String,
    pub hash: ScramHash,
    pub iterations: i32,
}

impl UserStore {
    /// The credentials of one user or of all, in order of user and hash.
    pub async fn list(&mut self, only: Option<&str>) -> Result<Vec<CredentialInfo>, ClientError> {
        let mut listed = Vec::new();
        let mut add = |user: &str, hash, iterations| {
            listed.push(CredentialInfo { user: user.into(), hash, iterations });
        };
        match self {
            Self::Running(admin) => {
                for user in admin.describe_user_scram_credentials(only).await? {
                    for credential in user.credentials {
                        if let Some(hash) = ScramHash::from_number(credential.mechanism) {
                            add(&user.name, hash, credential.iterations);
                        }
                    }
                }
            }
            Self::Stopped(catalog) => {
                for (user, credentials) in catalog.writer.snapshot().security.users.iter() {
                    for credential in credentials.iter() {
                        add(user, credential.hash, credential.iterations as i32);
                    }
                }
            }
        }
        listed.retain(|credential| only.is_none_or(|user| user == credential.user));
        listed.sort();
        Ok(listed)
    }

    /// Replaces all of a user's credentials, so that an old password works for no mechanism. An
    /// empty `new` deletes the user. Returns whether the user existed.
    pub async fn replace(
        mut self,
        user: &str,
        new: Vec<SaltedPassword>,
    ) -> Result<bool, Box<dyn Error>> {
        let mut old = self.list(Some(user)).await?;
        let existed = !old.is_empty();
        old.retain(|old| new.iter().all(|new| new.hash != old.hash));
        match self {
            Self::Running(mut admin) => {
                for salted in new {
                    admin.upsert_credential(user, salted).await?;
                }
                for credential in old {
                    admin.delete_credential(user, credential.hash).await?;
                }
            }
            Self::Stopped(_) if !existed && new.is_empty() => {}
            Self::Stopped(mut catalog) => {
                let new = new.iter().map(SaltedPassword::credential).collect();
                let changed =
                    catalog.writer.change_unpublished(|draft| draft.configure_user(user, new));
                changed.await.map_err(server::Error::new)??;
            }
        }
        Ok(existed)
    }
}
