//! The results of the checks.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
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

/// A finding starts as `ok`, and `warn` or `fail` adds a remedy.
#[derive(Deserialize)]
pub struct Finding {
    pub check: String,
    pub verdict: Verdict,
    pub found: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub(super) fn ok(check: &str, found: impl ToString) -> Self {
        Self { check: check.into(), verdict: Verdict::Ok, found: found.to_string(), remedy: None }
    }

    /// The remedy gets a capital letter, since it may come from the middle of an error's message.
    pub(super) fn warn(self, remedy: impl ToString) -> Self {
        let mut remedy = remedy.to_string();
        if let Some(first) = remedy.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        Self { verdict: Verdict::Warn, remedy: Some(remedy), ..self }
    }

    pub(super) fn warn_if(self, is_poor: bool, remedy: impl ToString) -> Self {
        if is_poor { self.warn(remedy) } else { self }
    }

    pub(super) fn fail(self, remedy: impl ToString) -> Self {
        Self { verdict: Verdict::Fail, ..self.warn(remedy) }
    }
}

/// What all the checks have found. It can be read back from `doctor --json`.
#[derive(Deserialize)]
pub struct Report {
    pub checks: Vec<Finding>,
    /// Whether a flag has been refused.
    #[serde(skip)]
    pub is_usage: bool,
}

/// The report of a failure that keeps the other checks from being made.
impl From<Finding> for Report {
    fn from(failure: Finding) -> Self {
        Self { checks: vec![failure], is_usage: false }
    }
}
