//! How long requests take and how they fail, by API key.

use std::sync::OnceLock;

use super::{Count, Latencies};

/// These are larger than Kafka's highest API key and error code, so each has a slot of its own.
const KEYS: usize = 128;
const CODES: usize = 256;

#[derive(Debug)]
pub struct RequestStats([OnceLock<Box<ApiStats>>; KEYS]);

#[derive(Debug)]
pub struct ApiStats {
    pub durations: Latencies,
    errors: [Count; CODES],
}

impl RequestStats {
    /// The counters of the API with this key. They are allocated on first use.
    pub fn of(&self, key: i16) -> &ApiStats {
        self.0[key as usize % KEYS].get_or_init(|| {
            let errors = std::array::from_fn(|_| Count::default());
            Box::new(ApiStats { durations: Latencies::default(), errors })
        })
    }

    /// The counters of the API with this key, or `None` if no such request has come.
    pub fn if_used(&self, key: i16) -> Option<&ApiStats> {
        self.0[key as usize % KEYS].get().map(Box::as_ref)
    }
}

impl ApiStats {
    /// The count of responses that had this error code anywhere in them.
    pub fn errors(&self, code: i16) -> &Count {
        &self.errors[code as usize % CODES]
    }
}

impl Default for RequestStats {
    fn default() -> Self {
        Self([const { OnceLock::new() }; KEYS])
    }
}
