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
///
/// The findings are kept in postcard's encoding. A group that has stopped has one for every topic,
/// which then takes about 30 bytes rather than 400.
#[derive(Default)]
pub struct LastFindings(Mutex<Option<(Instant, Box<[u8]>)>>);

impl LastFindings {
    pub fn get(&self, now: Instant) -> Option<Findings> {
        let last = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let (_, packed) = last.filter(|(at, _)| now - *at < VALID_FOR)?;
        let topics: Vec<(&str, _)> = postcard::from_bytes(&packed).expect("`set` has written it");
        Some(topics.into_iter().map(|(topic, findings)| (topic.into(), findings)).collect())
    }

    pub fn set(&self, now: Instant, findings: &Findings) {
        let topics = Vec::from_iter(findings.iter().map(|(topic, findings)| (&**topic, findings)));
        let pack = || postcard::to_stdvec(&topics).expect("postcard can encode findings").into();
        let last = (!topics.is_empty()).then(|| (now, pack()));
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = last;
    }
}
