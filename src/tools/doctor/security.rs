//! Checks that the keys and the certificates can be loaded, and that no certificate has expired.

use jiff::Timestamp;

use super::Finding;
use crate::base::config::{BrokerConfig, Review};
use crate::broker::server::preflight;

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
