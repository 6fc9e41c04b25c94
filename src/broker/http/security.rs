//! The metrics of logins, ACLs, quotas and certificates.

use super::Sources;
use super::page::Kind::{Counter, Gauge};
use super::page::{Family, Page};
use crate::base::metrics::{Count, ShardStats};

#[rustfmt::skip]
mod families {
    use super::*;

    pub const FAILURES: Family = Family("sapwood_login_failures_total", Counter, "Connections closed for failing TLS's handshake or SASL's.");
    pub const DENIALS: Family = Family("sapwood_acl_denials_total", Counter, "Operations on a resource that ACLs have refused.");
    pub const THROTTLES: Family = Family("sapwood_quota_throttles_total", Counter, "Times that a connection has been told to wait for its quota.");
    pub const EXPIRY: Family = Family("sapwood_certificate_expiry_timestamp_seconds", Gauge, "When the certificate that a listener shows expires.");
}
use families::*;

pub fn add_to(page: &mut Page, sources: &Sources) {
    let total =
        |count: fn(&ShardStats) -> &Count| sources.stats().map(|it| count(it).get()).sum::<u64>();
    page.add(FAILURES, &[("stage", "tls".into())], total(|it| &it.failed_handshakes));
    page.add(FAILURES, &[("stage", "sasl".into())], total(|it| &it.failed_logins));
    page.add(DENIALS, &[], total(|it| &it.denials));
    page.add(THROTTLES, &[("api", "Produce".into())], total(|it| &it.throttled[0]));
    page.add(THROTTLES, &[("api", "Fetch".into())], total(|it| &it.throttled[1]));
    for (listener, expiry) in &sources.certificates {
        page.add(EXPIRY, &[("listener", listener.as_str().into())], expiry.get());
    }
}
