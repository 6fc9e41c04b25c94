//! Where the users are: on a running broker, or in a stopped one's data directory.

use crate::base::config::Hash;
use crate::broker::server::Offline;
use crate::cli::Failure;
use crate::cli::bootstrap::Bootstrap;
use crate::client::Admin;
use crate::security::scram::Salted;

#[derive(clap::Args)]
pub struct Place {
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// In place of a broker: the data directory of one that is stopped, or has yet to start
    #[arg(long, value_name = "DIR", conflicts_with_all = ["brokers", "command_config"])]
    data_dir: Option<String>,
}

pub enum Registry {
    Running(Box<Admin>),
    Stopped(Box<Offline>),
}

/// One of a user's credentials.
pub struct Entry {
    pub name: String,
    pub hash: Hash,
    pub iterations: i32,
}

impl Place {
    pub async fn open(self, may_create: bool) -> Result<Registry, Failure> {
        Ok(match self.data_dir {
            Some(dir) => Registry::Stopped(Offline::open(&dir, may_create).await?.into()),
            None => Registry::Running(Admin::connect(self.bootstrap.cluster()?).await?.into()),
        })
    }
}

impl Registry {
    pub async fn list(&mut self, only: Option<&str>) -> Result<Vec<Entry>, Failure> {
        let mut entries = Vec::new();
        match self {
            Self::Running(admin) => {
                for user in admin.users(only).await? {
                    entries.extend(user.credentials.iter().filter_map(|it| {
                        Some(Entry {
                            name: user.name.clone(),
                            hash: Hash::from_number(it.mechanism)?,
                            iterations: it.iterations,
                        })
                    }));
                }
            }
            Self::Stopped(offline) => {
                let catalog = offline.catalog();
                for (name, credentials) in
                    catalog.policy.users.iter().filter(|it| only.is_none_or(|only| only == it.0))
                {
                    entries.extend(credentials.iter().map(|it| Entry {
                        name: name.into(),
                        hash: it.hash,
                        iterations: it.iterations as i32,
                    }));
                }
            }
        }
        entries.sort_by(|a, b| (&a.name, a.hash).cmp(&(&b.name, b.hash)));
        Ok(entries)
    }

    /// No credential of the old password is left. Tells if there was one.
    pub async fn replace(mut self, name: &str, new: Vec<Salted>) -> Result<bool, Failure> {
        let mut old = self.list(Some(name)).await?;
        let existed = !old.is_empty();
        old.retain(|old| new.iter().all(|it| it.hash != old.hash));
        match self {
            Self::Running(mut admin) => {
                for salted in new {
                    admin.set_credential(name, salted).await?;
                }
                for Entry { hash, .. } in old {
                    admin.delete_credential(name, hash as i8).await?;
                }
            }
            Self::Stopped(_) if !existed && new.is_empty() => {}
            Self::Stopped(mut offline) => {
                let credentials = new.iter().map(Salted::credential).collect();
                offline
                    .change(|draft| draft.configure_user(name, credentials))
                    .await?
                    .map_err(Failure::new)?;
            }
        }
        Ok(existed)
    }
}
