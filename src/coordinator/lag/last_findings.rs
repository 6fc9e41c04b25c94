//! The last answer for a group, from which the next judgement starts.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::finding::Finding;

/// Older findings say nothing of the present. This outlasts any usual interval between scrapes.
const VALID_FOR: Duration = Duration::from_secs(150);

/// The findings for each topic in which a group is behind.
pub type Findings = BTreeMap<Arc<str>, Vec<Finding>>;

/// It lives as long as its group, and is shared by all who ask about that, on any thread. So the
/// metrics and `sapwood group describe` agree.
#[derive(Default)]
pub struct LastFindings(Mutex<Option<(Instant, Arc<Findings>)>>);

impl LastFindings {
    pub fn get(&self, now: Instant) -> Option<Arc<Findings>> {
        let last = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        last.filter(|(at, _)| now - *at < VALID_FOR).map(|(_, findings)| findings)
    }

    pub fn set(&self, now: Instant, findings: &Arc<Findings>) {
        let last = (!findings.is_empty()).then(|| (now, findings.clone()));
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = last;
    }
}
