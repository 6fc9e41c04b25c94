//! `sapwood config`. `topic` shares its flags for changes and its table of settings.

mod changes;
mod owner;
mod rows;

pub use self::changes::{ChangeFlags, check_distinct, check_known};
use self::owner::OwnerFlags;
pub use self::rows::setting_fields;
use super::bootstrap::Bootstrap;
use super::report::{self, Format};
use super::{Failure, Result, values};
use crate::client::admin::{Admin, ConfigOwner};

/// List, describe and alter the settings of brokers, topics and groups
#[derive(clap::Subcommand)]
pub enum Config {
    /// List every setting that has been made at run time, on anything
    ///
    /// If a broker refuses a part or does not answer, it prints the rest and exits 1.
    List {
        #[command(flatten)]
        bootstrap: Bootstrap,
        #[command(flatten)]
        format: Format,
    },
    /// Show settings, and where each value comes from. Secrets are hidden
    Describe {
        #[command(flatten)]
        owner: OwnerFlags,
        /// Show only these settings, and also the values that they override
        #[arg(value_name = "KEY", value_parser = values::name())]
        keys: Vec<String>,
        #[command(flatten)]
        bootstrap: Bootstrap,
        #[command(flatten)]
        format: Format,
    },
    /// Change settings, with no restart
    ///
    /// If the broker refuses any of them, nothing is changed.
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        #[command(flatten)]
        owner: OwnerFlags,
        #[command(flatten)]
        changes: ChangeFlags,
        #[command(flatten)]
        bootstrap: Bootstrap,
    },
}

impl Config {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List { bootstrap, format } => {
                let (settings, errors) = bootstrap.admin().await?.dynamic_configs().await;
                format.print(|report| report.table("settings", &settings, rows::owned_fields))?;
                Failure::of_each(errors)
            }
            Self::Describe { owner, keys, bootstrap, format } => {
                describe(&mut bootstrap.admin().await?, &owner.chosen(), &keys, format).await
            }
            Self::Alter { owner, changes, bootstrap } => {
                let owner = owner.chosen();
                let changes = changes.read()?;
                let mut admin = bootstrap.admin().await?;
                let unknown = check_known(&mut admin, &owner, &changes).await?;
                admin.incremental_alter_configs(&owner, &changes).await?;
                for key in unknown {
                    report::note(format_args!(
                        "{key:?} is not one of the broker's own settings, so only a plugin can use it"
                    ));
                }
                report::print(format!("altered {owner}\n"))
            }
        }
    }
}

async fn describe(
    admin: &mut Admin,
    owner: &ConfigOwner,
    keys: &[String],
    format: Format,
) -> Result<()> {
    let mut settings = admin.describe_configs(owner).await?;
    if keys.is_empty() {
        return format.print(|report| report.table("settings", &settings, setting_fields));
    }
    let names = changes::known_names(admin, owner).await?;
    if let Some(key) = keys.iter().find(|key| !names.contains(*key)) {
        return Err(changes::unknown(owner, key, &names));
    }
    settings.retain(|setting| keys.contains(&setting.name));
    format.print(|report| {
        report.table("settings", &settings, setting_fields)?;
        report.start_table("synonyms")?;
        settings.iter().flat_map(rows::synonym_rows).try_for_each(|row| report.row(&row))
    })
}
