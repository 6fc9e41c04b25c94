//! Whom a quota is for, in flags and in a report.

use crate::cli::report::{Field, field};
use crate::cli::{Failure, Result, values};
use crate::client::admin::Entity;
use crate::security::acl::WILDCARD;
use crate::security::quota::EntityName;

#[derive(clap::Args)]
pub struct EntityFlags {
    /// A user, without User:
    #[arg(long, value_parser = values::user)]
    user: Option<String>,
    /// The default for users
    #[arg(long, conflicts_with = "user")]
    user_defaults: bool,
    /// A client.id. Beside a user, it means only that user's clients
    #[arg(long, alias = "client-id", value_name = "ID", value_parser = values::name())]
    client: Option<String>,
    /// The default for client ids
    #[arg(long, conflicts_with = "client")]
    client_defaults: bool,
    /// An IP address, on Kafka, which stores it as it is spelt
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = USERS_AND_CLIENTS, value_parser = values::name())]
    ip: Option<String>,
    /// The default for addresses, on Kafka
    #[arg(long, conflicts_with = "ip", conflicts_with_all = USERS_AND_CLIENTS)]
    ip_defaults: bool,
}

const USERS_AND_CLIENTS: [&str; 4] = ["user", "user_defaults", "client", "client_defaults"];

impl EntityFlags {
    pub fn chosen(self) -> Entity {
        let part = |name: Option<String>, is_default: bool| {
            name.map(EntityName::Exact).or(is_default.then_some(EntityName::Default))
        };
        Entity {
            user: part(self.user, self.user_defaults),
            client: part(self.client, self.client_defaults),
            ip: part(self.ip, self.ip_defaults),
        }
    }
}

/// Refuses a quota for `*`. That stands for everyone in an ACL, but here it would limit nobody.
pub fn check_is_no_wildcard(entity: &Entity) -> Result<()> {
    let wildcard = Some(EntityName::Exact(WILDCARD.into()));
    let parts = [("user", &entity.user), ("client", &entity.client), ("ip", &entity.ip)];
    match parts.into_iter().find(|(_, part)| **part == wildcard) {
        Some((flag, _)) => {
            Err(Failure::usage(format!("a quota has no wildcard; use --{flag}-defaults")))
        }
        None => Ok(()),
    }
}

/// A table shows a default as `<default>`. JSON has a field for that, since a user may be called so.
pub fn fields(entity: &Entity) -> impl Iterator<Item = Field<'_>> {
    let parts = [
        ("user", "default_user", &entity.user),
        ("client_id", "default_client_id", &entity.client),
        ("ip", "default_ip", &entity.ip),
    ];
    parts.into_iter().flat_map(|(key, default_key, part)| {
        let is_default = *part == Some(EntityName::Default);
        let name = if let Some(EntityName::Exact(name)) = part { Some(&**name) } else { None };
        [
            field(key, if is_default { Some("<default>") } else { name }).text_only(),
            field(key, name).json_only(),
            field(default_key, is_default).json_only(),
        ]
    })
}
