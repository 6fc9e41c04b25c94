//! Looking up settings by name, for the broker as a whole or for one listener.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::Duration;

use super::{ConfigEntry, ConfigError, Origin, table};

/// The entries that were given, by key. Those of a `BrokerConfig` have been checked against their
/// types, which the typed getters rely on.
#[derive(Clone, Default)]
pub struct ConfigValues {
    entries: BTreeMap<String, ConfigEntry>,
}

/// The settings as one listener has them: its `listener.name.NAME.` entries, else the broker's.
#[derive(Clone, Copy)]
pub(super) struct ListenerValues<'a> {
    pub values: &'a ConfigValues,
    pub listener: &'a str,
}

impl ConfigValues {
    pub(super) fn all(&self) -> impl Iterator<Item = &ConfigEntry> {
        self.entries.values()
    }

    /// Adds `entry`, in place of any other for the same setting.
    pub(super) fn add(&mut self, entry: ConfigEntry) {
        if let Some((listener, setting)) = table::split_listener_key(&entry.key) {
            // A listener's name has several spellings.
            self.entries.retain(|key, _| !is_listeners_key(key, listener, setting.name));
        }
        self.entries.insert(entry.key.clone(), entry);
    }

    /// These entries, and each of the `inherited` settings that is not given under any of its
    /// names.
    pub fn inheriting(&self, inherited: &BTreeMap<String, String>) -> Self {
        let mut values = self.clone();
        for (key, value) in inherited {
            if self.under_any_name(key).next().is_none() {
                values.add(ConfigEntry::new(key, value, Origin::Import));
            }
        }
        values
    }

    pub(super) fn for_listener<'a>(&'a self, listener: &'a str) -> ListenerValues<'a> {
        ListenerValues { values: self, listener }
    }

    /// The entry that was given, if any.
    pub(super) fn find(&self, key: &str) -> Option<&ConfigEntry> {
        self.entries.get(key)
    }

    /// The entries that give the setting `key` under any of its names, the strongest name first.
    pub(super) fn under_any_name(&self, key: &str) -> impl Iterator<Item = &ConfigEntry> {
        table::names_of(key).into_iter().filter_map(|name| self.find(name))
    }

    /// The entry that was given, else one with the default.
    pub(super) fn entry(&self, key: &str) -> ConfigEntry {
        self.find(key).cloned().unwrap_or_else(|| ConfigEntry::default_for(key))
    }

    /// The value that was given, if any.
    pub fn given(&self, key: &str) -> Option<&str> {
        self.find(key).map(|entry| entry.value.as_str())
    }

    /// The value that was given, else the default, if there is one.
    pub(super) fn optional<T: FromStr>(&self, key: &str) -> Option<T> {
        let setting = table::broker(key).expect("the name is in the table");
        self.given(key).or(setting.default)?.parse().ok()
    }

    /// The value of a setting that has a default.
    pub(super) fn get<T: FromStr>(&self, key: &str) -> T {
        self.optional(key).expect("the setting has a default and was checked against its kind")
    }

    pub(super) fn millis(&self, key: &str) -> Duration {
        Duration::from_millis(self.get(key))
    }

    /// Where the setting was given.
    pub fn origin(&self, key: &str) -> &Origin {
        self.find(key).map_or(&Origin::Default, |entry| &entry.origin)
    }

    /// The names of the variables of Kafka's images that a setting was taken from.
    pub fn kafka_variables(&self) -> BTreeSet<&str> {
        let applied = self.all().filter(|entry| table::find(&entry.key).is_some());
        let names = applied.filter_map(|entry| match &entry.origin {
            Origin::Environment(name) if !name.starts_with("SAPWOOD_") => Some(name.as_str()),
            _ => None,
        });
        names.collect()
    }

    /// An error that names `key`, its value and where it was set.
    pub fn error(&self, key: &str, problem: impl Into<String>) -> ConfigError {
        self.entry(key).error(problem)
    }
}

impl ListenerValues<'_> {
    /// The entry that was given, if any. An empty value counts as none.
    pub fn find(self, key: &str) -> Option<ConfigEntry> {
        let own = self.values.all().find(|entry| is_listeners_key(&entry.key, self.listener, key));
        own.or(self.values.find(key)).filter(|entry| !entry.value.is_empty()).cloned()
    }

    /// The entry that was given, else one with the default.
    pub fn entry(self, key: &str) -> ConfigEntry {
        self.find(key).unwrap_or_else(|| ConfigEntry::default_for(key))
    }
}

/// Whether `key` is this listener's own form of `setting`.
fn is_listeners_key(key: &str, listener: &str, setting: &str) -> bool {
    table::split_listener_key(key)
        .is_some_and(|(named, found)| found.name == setting && is_same_listener(named, listener))
}

/// Ignores case, and tells none of `.`, `_` and `-` apart, since a variable's name has only `_`.
pub(super) fn is_same_listener(one: &str, other: &str) -> bool {
    one.replace(['_', '-'], ".").eq_ignore_ascii_case(&other.replace(['_', '-'], "."))
}
