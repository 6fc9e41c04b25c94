//! `sapwood user`.

mod password;
mod registry;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use self::registry::Place;
use super::Failure;
use super::report::{self, Format, field};
use crate::base::config::{Hash, Mechanism};
use crate::security::MAX_USER_BYTES;
use crate::security::scram::{MAX_ITERATIONS, MIN_ITERATIONS, Salted};

/// Add, list and delete the users who log in with a password
#[derive(clap::Subcommand)]
pub enum User {
    /// Add a user, or change one's password, which closes its connections
    Add {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        place: Place,
        /// Read the password from stdin, less its line end, rather than ask for it
        #[arg(long)]
        password_stdin: bool,
        /// Only for this mechanism, and for PLAIN [default: both]
        #[arg(long, ignore_case = true, value_parser = hash())]
        mechanism: Option<Hash>,
        /// How often the password is hashed
        #[arg(long, value_name = "N", default_value_t = MIN_ITERATIONS, value_parser = clap::value_parser!(u32).range(i64::from(MIN_ITERATIONS)..=MAX_ITERATIONS.into()))]
        iterations: u32,
    },
    /// List the users
    List {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a user, and close its connections. Its ACLs and quotas stay
    Delete {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        place: Place,
    },
}

fn name(text: &str) -> Result<String, String> {
    match text {
        _ if text.starts_with("User:") => Err("give the name without User:".into()),
        _ if (1..=MAX_USER_BYTES).contains(&text.len()) => Ok(text.into()),
        _ => Err(format!("expected 1 to {MAX_USER_BYTES} bytes")),
    }
}

fn hash() -> impl TypedValueParser<Value = Hash> {
    let names = PossibleValuesParser::new(Hash::ALL.map(|it| Mechanism::Scram(it).name()));
    names.map(|it| if it.ends_with("256") { Hash::Sha256 } else { Hash::Sha512 })
}

impl User {
    pub async fn run(self) -> Result<(), Failure> {
        match self {
            Self::Add { name, place, password_stdin, mechanism, iterations } => {
                let password = if password_stdin { password::read()? } else { password::ask()? };
                let hashes =
                    Hash::ALL.into_iter().filter(|it| mechanism.is_none_or(|only| only == *it));
                let salted =
                    hashes.map(|hash| Salted::with_new_salt(password.as_bytes(), hash, iterations));
                let done = match place.open(true).await?.replace(&name, salted.collect()).await? {
                    true => "changed the password of",
                    false => "added",
                };
                report::print(format!("{done} user {name:?}\n"))
            }
            Self::List { place, format } => {
                let credentials = place.open(false).await?.list(None).await?;
                format.print(|report| {
                    report.table("users")?;
                    credentials.iter().try_for_each(|it| {
                        let mechanism = Mechanism::Scram(it.hash).name();
                        report.row(&[
                            field("name", &*it.name),
                            field("mechanism", mechanism),
                            field("iterations", it.iterations),
                        ])
                    })
                })
            }
            Self::Delete { name, place } => {
                match place.open(false).await?.replace(&name, Vec::new()).await? {
                    true => report::print(format!("deleted user {name:?}\n")),
                    false => Err(Failure::new(format!(
                        "there is no user {name:?}; see sapwood user list"
                    ))),
                }
            }
        }
    }
}
