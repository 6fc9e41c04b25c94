//! The flags that change settings, and the checks for mistakes that brokers let pass.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use crate::base::config::properties::{self, Property, SyntaxError};
use crate::base::config::{read_small_file, table};
use crate::cli::{Failure, Result, values};
use crate::client::admin::{Admin, ConfigChange, ConfigOwner};

/// A broker's unknown setting is taken for a slip if it is this few edits from a known one.
const MAX_SLIP_EDITS: usize = 2;
/// Kafka 3 knows these settings of a broker, but describes them only once they are set.
const UNDESCRIBED: [&str; 3] = [
    "follower.replication.throttled.rate",
    "leader.replication.throttled.rate",
    "replica.alter.log.dirs.io.max.bytes.per.second",
];

// The command declares the group "change".
#[derive(clap::Args)]
pub struct ChangeFlags {
    /// Set a value; may be repeated
    #[arg(long = "config", group = "change", value_name = "KEY=VALUE", value_parser = values::setting())]
    settings: Vec<(String, String)>,
    /// Set the values in this properties file, which keeps secrets off the command line
    #[arg(long, alias = "add-config-file", group = "change", value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// Remove a value, so that the inherited one applies; may be repeated
    #[arg(long = "delete-config", group = "change", value_name = "KEY", value_parser = values::wire_text())]
    deletions: Vec<String>,
}

impl ChangeFlags {
    pub fn read(self) -> Result<Vec<ConfigChange>> {
        let from_file = self.config_file.as_deref().map(read_file).transpose()?;
        let settings = from_file.into_iter().flatten().chain(self.settings);
        let mut changes = Vec::from_iter(settings.map(|(key, value)| (key, Some(value))));
        changes.extend(self.deletions.into_iter().map(|key| (key, None)));
        check_distinct(changes.iter().map(|(key, _)| key))?;
        Ok(changes)
    }
}

fn read_file(path: &Path) -> Result<Vec<(String, String)>> {
    let bytes = read_small_file(path);
    let bytes = bytes.map_err(|error| Failure::usage(format!("cannot read {path:?}: {error}")))?;
    let at = |line, problem| Failure::usage(format!("{path:?}, line {line}: {problem}"));
    let properties = properties::parse(&bytes);
    let properties = properties.map_err(|SyntaxError { line, problem }| at(line, problem))?;
    if properties.is_empty() {
        return Err(Failure::usage(format!("{path:?} has no settings; write KEY=VALUE lines")));
    }
    let setting = |Property { line, key, value }| {
        values::check_fits(&key).and(values::check_fits(&value)).map_err(|why| at(line, why))?;
        // Each line of a pasted private key would become a setting's name, and those are shown.
        if !values::is_setting_name(&key) {
            let why =
                r"expected KEY=VALUE; to continue a value, end each line but its last with \n\";
            return Err(at(line, why));
        }
        // Brokers ignore the spaces that an editor leaves after a value, but would store them.
        Ok((key, value.trim_end_matches([' ', '\t']).to_owned()))
    };
    properties.into_iter().map(setting).collect()
}

/// Refuses a key that is named twice, since brokers differ on which one counts.
pub fn check_distinct<'a>(mut keys: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashSet::new();
    match keys.find(|key| !seen.insert(*key)) {
        Some(key) => Err(Failure::usage(format!("the setting {key:?} is named twice; keep one"))),
        None => Ok(()),
    }
}

/// Refuses a misspelt key that would look like a success. Brokers accept any name in a deletion.
/// Kafka also accepts any for a broker, since it may be a plugin's, so there only a likely slip is
/// refused, and the other unknown keys are returned.
pub async fn check_known(
    admin: &mut Admin,
    owner: &ConfigOwner,
    changes: &[ConfigChange],
) -> Result<Vec<String>> {
    let is_broker = is_broker(owner);
    let unchecked = changes.iter().filter(|(_, value)| is_broker || value.is_none());
    let unchecked = Vec::from_iter(unchecked.map(|(key, _)| key));
    if unchecked.is_empty() {
        return Ok(Vec::new());
    }
    let names = known_names(admin, owner).await?;
    // A listener's setting is described only once it is set.
    let is_known =
        |key: &String| names.contains(key) || (is_broker && key.starts_with("listener.name."));
    let unknowns = Vec::from_iter(unchecked.into_iter().filter(|key| !is_known(key)).cloned());
    match unknowns.iter().find(|key| !is_broker || is_slip(key, &names)) {
        Some(key) => Err(unknown(owner, key, &names)),
        None => Ok(unknowns),
    }
}

/// The names of the settings that the broker describes for such an owner.
pub async fn known_names(admin: &mut Admin, owner: &ConfigOwner) -> Result<BTreeSet<String>> {
    let mut settings = admin.describe_configs(owner).await?;
    // The cluster lists only what has been set on it.
    if *owner == ConfigOwner::Cluster {
        settings.extend(admin.describe_any_broker().await?);
    }
    let undescribed = UNDESCRIBED.into_iter().filter(|_| is_broker(owner)).map(String::from);
    Ok(settings.into_iter().map(|setting| setting.name).chain(undescribed).collect())
}

pub fn unknown(owner: &ConfigOwner, key: &str, names: &BTreeSet<String>) -> Failure {
    let meant = broker_name_of(key).filter(|_| is_broker(owner)).or_else(|| closest(key, names));
    let hint = meant.map(|meant| format!("did you mean {}?", meant.escape_debug()));
    let hint = hint.unwrap_or("`sapwood config describe` lists them".into());
    Failure::new(format!("there is no setting {key:?} for {owner}; {hint}"))
}

fn is_broker(owner: &ConfigOwner) -> bool {
    matches!(owner, ConfigOwner::Broker(_) | ConfigOwner::Cluster)
}

fn is_slip(key: &str, names: &BTreeSet<String>) -> bool {
    let plain = key.to_lowercase().replace(['_', '-'], ".");
    let is_near = |meant| strsim::damerau_levenshtein(&plain, meant) <= MAX_SLIP_EDITS;
    closest(key, names).is_some_and(is_near) || broker_name_of(key).is_some()
}

/// If `key` is a topic's name for a setting, the other name that it has for a broker.
fn broker_name_of(key: &str) -> Option<&'static str> {
    table::topic(key)?.broker_name().filter(|name| *name != key)
}

fn closest<'a>(key: &str, names: &'a BTreeSet<String>) -> Option<&'a str> {
    table::closest(key, names.iter().map(String::as_str))
}
