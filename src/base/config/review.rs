//! Gathering everything that is wrong with the settings, so that one start reports it all.
//!
//! A check that fails does not end the others. It adds a refusal here, and the rest go on without
//! the entry at fault. That may make a later check fail too, although mending the first mistake
//! would cure it:
//!
//! ```text
//! line 1: unknown setting "ssl.keystore.locaton"; did you mean ssl.keystore.location?
//! line 2: listeners="SSL://:9093" needs ssl.keystore.location
//! ```
//!
//! So the setting that was meant is put *in doubt*, and whatever blames a setting in doubt is left
//! out. No check has to declare what it depends on, since its message names the settings to change.

use std::collections::BTreeSet;

use super::{ConfigError, Origin, Result, table};

/// What the checks of a configuration have found so far.
#[derive(Clone, Default)]
pub struct Review {
    /// What deserves a word, but does not stop start-up.
    pub warnings: Vec<String>,
    refusals: Vec<ConfigError>,
    /// The settings whose intended values are not known.
    in_doubt: BTreeSet<&'static str>,
}

impl Review {
    /// Adds a refusal, unless it only follows from an earlier one.
    pub fn refuse(&mut self, error: ConfigError) {
        for error in error.into_each() {
            if !self.follows_from_doubt(&error) {
                self.refusals.push(error);
            }
        }
    }

    /// The outcome of a check that has passed. One that has failed is refused.
    pub fn keep<T>(&mut self, checked: Result<T>) -> Option<T> {
        checked.map_err(|error| self.refuse(error)).ok()
    }

    /// Adds the refusal of an entry that was meant to give the setting `key`, and is left out.
    pub(super) fn discard(&mut self, key: &str, error: ConfigError) {
        self.refusals.extend(error.into_each());
        self.doubt(key);
    }

    /// Puts the setting `key` in doubt, under all its names and for all listeners.
    pub(super) fn doubt(&mut self, key: &str) {
        let names = table::find(key).into_iter().flat_map(|setting| table::names_of(setting.name));
        self.in_doubt.extend(names);
    }

    /// Adds a warning, unless it only follows from a refusal.
    pub(super) fn warn(&mut self, warning: String) {
        if !self.names_one_in_doubt(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Whether the setting `key` may have been meant to have another value than it has.
    pub fn is_in_doubt(&self, key: &str) -> bool {
        self.in_doubt.contains(key)
    }

    /// Whether something on the command line has been refused.
    pub fn is_usage(&self) -> bool {
        self.refusals.iter().any(ConfigError::is_usage)
    }

    /// Takes the refusals so far: the file's from top to bottom, then the variables' and the flags'.
    pub fn take_refusals(&mut self) -> Vec<ConfigError> {
        self.refusals.sort_by_key(|error| error.origin().map_or((u8::MAX, 0), Origin::position));
        let distinct = ConfigError::of_each(self.refusals.drain(..));
        distinct.map(ConfigError::into_each).unwrap_or_default()
    }

    /// Like [`Self::take_refusals`], as one error.
    pub(super) fn verdict(&mut self) -> Result<()> {
        ConfigError::of_each(self.take_refusals()).map_or(Ok(()), Err)
    }

    fn follows_from_doubt(&self, error: &ConfigError) -> bool {
        let ConfigError::BadValue { origin, key, problem, .. } = error else { return false };
        let is_substitute = matches!(origin, Origin::Default | Origin::Fallback(_));
        (is_substitute && self.is_in_doubt(key)) || self.names_one_in_doubt(problem)
    }

    fn names_one_in_doubt(&self, text: &str) -> bool {
        let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
        words.any(|word| self.is_in_doubt(word.trim_end_matches('.')))
    }
}
