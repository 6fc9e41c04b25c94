//! The metrics of logins, ACLs, quotas and certificates.

use super::PageSources;
use super::page::{Family, Page, families};

families! {
    FAILURES = Counter("sapwood_login_failures_total", "Connections closed for failing TLS's handshake or SASL's.");
    DENIALS = Counter("sapwood_acl_denials_total", "Operations on a resource that ACLs have refused.");
    THROTTLES = Counter("sapwood_quota_throttles_total", "Times that a connection has been told to wait for its quota.");
    EXPIRY = Gauge("sapwood_certificate_expiry_timestamp_seconds", "When the certificate that a listener shows expires.");
}

pub fn add_to(page: &mut Page, sources: &PageSources) {
    page.add(FAILURES, &[("stage", "tls".into())], sources.total(|stats| &stats.failed_handshakes));
    page.add(FAILURES, &[("stage", "sasl".into())], sources.total(|stats| &stats.failed_logins));
    page.add(DENIALS, &[], sources.total(|stats| &stats.denials));
    page.add(THROTTLES, &[("api", "Produce".into())], sources.total(|stats| &stats.throttled[0]));
    page.add(THROTTLES, &[("api", "Fetch".into())], sources.total(|stats| &stats.throttled[1]));
    for (listener, expiry) in &sources.certificates {
        page.add(EXPIRY, &[("listener", listener.as_str().into())], expiry.get());
    }
}
