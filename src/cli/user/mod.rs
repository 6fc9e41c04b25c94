//! `sapwood user`.

mod password;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::bootstrap::Bootstrap;
use super::report::{self, Field, Format, field};
use super::{Failure, Result, values};
use crate::base::config::{SaslMechanism, ScramHash};
use crate::broker::data_dir::OfflineCatalog;
use crate::broker::server;
use crate::security::scram::{MAX_ITERATIONS, MIN_ITERATIONS, SaltedPassword};
use crate::tools::users::{CredentialInfo, UserStore};

/// Add, list and delete the users who log in with a password
#[derive(clap::Subcommand)]
pub enum User {
    /// Add a user, or change a user's password, which closes that user's connections
    Add {
        /// The user's name, without User:
        #[arg(value_parser = values::user)]
        name: String,
        #[command(flatten)]
        store: StoreFlags,
        /// Read the password from stdin instead of asking for it; the line ending is dropped
        #[arg(long)]
        password_stdin: bool,
        /// Store the password for this SCRAM mechanism only; PLAIN works with either [default:
        /// both]
        #[arg(long, ignore_case = true, value_parser = hash())]
        mechanism: Option<ScramHash>,
        /// How many times the password is hashed
        #[arg(long, value_name = "N", default_value_t = MIN_ITERATIONS, value_parser = clap::value_parser!(u32).range(i64::from(MIN_ITERATIONS)..=MAX_ITERATIONS.into()))]
        iterations: u32,
    },
    /// List the users
    List {
        #[command(flatten)]
        store: StoreFlags,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a user, and close its connections. Its ACLs and quotas stay
    Delete {
        /// The user's name, without User:
        #[arg(value_parser = values::user)]
        name: String,
        #[command(flatten)]
        store: StoreFlags,
    },
}

#[derive(clap::Args)]
pub struct StoreFlags {
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Use this data directory instead of a running broker; its own broker must be stopped, or not
    /// yet started
    #[arg(long, value_name = "DIR", conflicts_with_all = ["brokers", "command_config"])]
    data_dir: Option<String>,
}

impl StoreFlags {
    async fn open(self, may_create: bool) -> Result<UserStore> {
        let Some(dir) = self.data_dir else {
            return Ok(UserStore::Running(self.bootstrap.admin().await?.into()));
        };
        let catalog = OfflineCatalog::open(&dir, may_create).await.map_err(server::Error::new)?;
        Ok(UserStore::Stopped(catalog.into()))
    }
}

fn hash() -> impl TypedValueParser<Value = ScramHash> {
    let names =
        PossibleValuesParser::new(ScramHash::ALL.map(|hash| SaslMechanism::Scram(hash).name()));
    names.map(|name| if name.ends_with("256") { ScramHash::Sha256 } else { ScramHash::Sha512 })
}

impl User {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Add { name, store, password_stdin, mechanism, iterations } => {
                let password = if password_stdin { password::read()? } else { password::ask()? };
                let hashes = mechanism.map_or(ScramHash::ALL.into(), |only| vec![only]);
                let salt =
                    |hash| SaltedPassword::with_new_salt(password.as_bytes(), hash, iterations);
                let new = hashes.into_iter().map(salt).collect();
                let store = store.open(true).await?;
                let existed = store.replace(&name, new).await.map_err(Failure::new)?;
                let done = if existed { "changed the password of" } else { "added" };
                report::print(format!("{done} user {name:?}\n"))
            }
            Self::List { store, format } => {
                let credentials = store.open(false).await?.list(None).await?;
                format.print(|report| report.table("users", &credentials, row))
            }
            Self::Delete { name, store } => {
                let existed = store.open(false).await?.replace(&name, Vec::new()).await;
                if !existed.map_err(Failure::new)? {
                    let why = format!("there is no user {name:?}; see sapwood user list");
                    return Err(Failure::new(why));
                }
                report::print(format!("deleted user {name:?}\n"))
            }
        }
    }
}

fn row(CredentialInfo { user, hash, iterations }: &CredentialInfo) -> [Field<'_>; 3] {
    let mechanism = SaslMechanism::Scram(*hash).name();
    [
        field("user", &**user).titled("name"),
        field("mechanism", mechanism),
        field("iterations", *iterations),
    ]
}
