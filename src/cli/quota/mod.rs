//! `sapwood quota`. Its flags have Kafka's names for entities and quotas.

mod entity;
mod limits;

use std::collections::BTreeMap;

use self::entity::EntityFlags;
use self::limits::LimitFlags;
use super::bootstrap::Bootstrap;
use super::report::{self, Format};
use super::{Failure, Result, values};
use crate::client::admin::Entity;
use crate::security::quota::QuotaEntity;

/// Set, list and delete the limits on users and clients
#[derive(clap::Subcommand)]
pub enum Quota {
    /// Set some quotas of a user, a client id, a pair of them or an address, and keep its others
    ///
    /// Each broker applies a quota by itself. A default applies separately to each user or client
    /// id that has no quota of its own.
    #[command(mut_group("EntityFlags", |group| group.required(true)))]
    Set {
        #[command(flatten)]
        entity: EntityFlags,
        #[command(flatten)]
        limits: LimitFlags,
        #[command(flatten)]
        bootstrap: Bootstrap,
    },
    /// List all quotas, or those that name a user, a client id or an address
    List {
        #[command(flatten)]
        entity: EntityFlags,
        #[command(flatten)]
        bootstrap: Bootstrap,
        #[command(flatten)]
        format: Format,
    },
    /// Show the quotas that apply to a client, and for whom each was set
    Describe {
        /// The user that it logs in as, without User:
        #[arg(long, default_value = "ANONYMOUS", value_parser = values::user)]
        user: String,
        /// Its client.id [default: one that no quota names]
        #[arg(long, alias = "client-id", value_name = "ID", value_parser = values::wire_text())]
        client: Option<String>,
        #[command(flatten)]
        bootstrap: Bootstrap,
        #[command(flatten)]
        format: Format,
    },
    /// Delete the quotas that were set with exactly these flags
    #[command(mut_group("EntityFlags", |group| group.required(true)))]
    Delete {
        #[command(flatten)]
        entity: EntityFlags,
        /// Delete only these, such as producer_byte_rate
        #[arg(value_name = "QUOTA", value_parser = limits::key)]
        keys: Vec<&'static str>,
        /// Succeed if there is no such quota
        #[arg(long)]
        if_exists: bool,
        #[command(flatten)]
        bootstrap: Bootstrap,
    },
}

impl Quota {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Set { entity, limits, bootstrap } => {
                let entity = entity.chosen();
                entity::check_is_no_wildcard(&entity)?;
                let changes = limits.changes(&entity)?;
                bootstrap.admin().await?.alter_client_quotas(&entity, &changes).await?;
                let set = changes.iter().filter_map(|(key, limit)| {
                    Some(format!("set {key} of {entity} to {}\n", limits::shown(key, (*limit)?)))
                });
                report::print(String::from_iter(set))
            }
            Self::List { entity, bootstrap, format } => {
                let wanted = entity.chosen();
                let mut quotas = bootstrap.admin().await?.describe_client_quotas().await?;
                quotas.retain(|entity, _| wanted.is_part_of(entity));
                let rows = quotas.iter().flat_map(|(entity, limits)| {
                    limits.iter().map(move |(key, limit)| (entity, key.as_str(), *limit))
                });
                print(&format, rows)
            }
            Self::Describe { user, client, bootstrap, format } => {
                let quotas = bootstrap.admin().await?.describe_client_quotas().await?;
                let client = client.unwrap_or_default();
                let entities = QuotaEntity::by_precedence(&user, &client).map(Entity::from);
                let mut applying = BTreeMap::new();
                for (entity, limits) in entities.filter_map(|entity| quotas.get_key_value(&entity))
                {
                    for (key, limit) in limits {
                        applying.entry(key).or_insert((entity, key.as_str(), *limit));
                    }
                }
                print(&format, applying.into_values())
            }
            Self::Delete { entity, keys, if_exists, bootstrap } => {
                let entity = entity.chosen();
                let mut admin = bootstrap.admin().await?;
                let mut set =
                    admin.describe_client_quotas().await?.remove(&entity).unwrap_or_default();
                set.retain(|key, _| keys.is_empty() || keys.contains(&key.as_str()));
                if set.is_empty() {
                    let why = format!("{entity} has no such quota; see `sapwood quota list`");
                    return if if_exists { Ok(()) } else { Err(Failure::new(why)) };
                }
                let changes = Vec::from_iter(set.keys().map(|key| (key.as_str(), None)));
                admin.alter_client_quotas(&entity, &changes).await?;
                let deleted = set.keys().map(|key| format!("deleted {key} of {entity}\n"));
                report::print(String::from_iter(deleted))
            }
        }
    }
}

/// Prints a row for each entity, key and limit.
fn print<'a>(
    format: &Format,
    rows: impl Iterator<Item = (&'a Entity, &'a str, f64)>,
) -> Result<()> {
    format.print(|report| {
        report.table("quotas", rows, |(entity, key, limit)| {
            Vec::from_iter(entity::fields(entity).chain(limits::fields(key, limit)))
        })
    })
}
