//! Checks that the keys and the certificates can be loaded, that no certificate has expired, and
//! that somebody can log in.

use std::sync::Arc;

use jiff::Timestamp;

use super::Finding;
use crate::base::config::{BrokerConfig, Review};
use crate::broker::data_dir::{for_reading, read_catalog};
use crate::broker::server::preflight;
use crate::security::sasl;
use crate::storage::layout;

const CHECK: &str = "certificates";

pub fn examine(config: &BrokerConfig, review: &mut Review) -> Vec<Finding> {
    let loaded = preflight::certificates(config, review).into_iter().map(|(listener, tls)| {
        let expiry = Timestamp::from_second(tls.expiry.get() as i64).unwrap_or_default();
        let found = Finding::ok(CHECK, format!("{listener}'s is valid until {expiry}"));
        if expiry > Timestamp::now() { found } else { found.fail("Renew it") }
    });
    let failure = |refusal| Finding::ok(CHECK, refusal).fail("Mend the file or the setting");
    loaded.chain(review.take_refusals().into_iter().map(failure)).collect()
}

/// Finds nothing if the stored users cannot be read, which the check of the data directory reports.
pub async fn users(config: &BrokerConfig) -> Vec<Finding> {
    if config.listeners.iter().all(|listener| listener.sasl.is_none()) {
        return Vec::new();
    }
    let volume = for_reading(&config.data_dir);
    let stored = match read_catalog(&volume).await {
        Ok(catalog) => catalog.security.users.clone(),
        Err(_) if matches!(layout::is_formatted(&volume).await, Ok(false)) => Arc::default(),
        Err(_) => return Vec::new(),
    };
    let problems = sasl::listeners_without_users(config, &stored).into_iter();
    problems.map(|problem| Finding::ok("users", problem).warn(sasl::ADD_A_USER)).collect()
}
