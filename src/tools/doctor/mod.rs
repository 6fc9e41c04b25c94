//! The checks of `sapwood doctor`. They make the same calls that the broker would make, so they
//! find what it would meet.

mod data_dir;
mod host;
mod security;

use crate::base::config::BrokerConfig;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ok,
    /// The broker would serve, but slowly or not for long.
    Warn,
    /// The broker would not serve, or would lose data.
    Fail,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        ["ok", "warn", "fail"][self as usize]
    }
}

/// The result of one check. It starts as `ok`, and `warn` or `fail` adds a remedy.
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub found: String,
    pub remedy: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, found: impl ToString) -> Self {
        Self { check, verdict: Verdict::Ok, found: found.to_string(), remedy: None }
    }

    fn warn(self, remedy: impl ToString) -> Self {
        Self { verdict: Verdict::Warn, remedy: Some(remedy.to_string()), ..self }
    }

    fn warn_if(self, is_poor: bool, remedy: impl ToString) -> Self {
        if is_poor { self.warn(remedy) } else { self }
    }

    fn fail(self, remedy: impl ToString) -> Self {
        Self { verdict: Verdict::Fail, ..self.warn(remedy) }
    }
}

/// Runs every check. `warnings` are those that reading the settings gave.
pub async fn examine(config: &BrokerConfig, warnings: Vec<String>) -> Vec<Finding> {
    let settings =
        warnings.iter().map(|text| Finding::ok("settings", text).warn("Edit the settings"));
    let mut findings: Vec<_> = settings.collect();
    findings.extend(security::examine(config));
    findings.extend(host::examine(config));
    findings.extend(data_dir::examine(config).await);
    findings
}
