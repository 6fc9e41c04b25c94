//! Checks that the keys, the certificates and the metrics token can be read, and that no
//! certificate has expired.

use super::Finding;
use crate::base::config::{BrokerConfig, METRICS_LISTENER, MetricsAccess, Origin};
use crate::security::read_secret;
use crate::security::tls::ReloadingAcceptor;

const MEND_IT: &str = "Mend the file or the setting";

pub fn examine(config: &BrokerConfig) -> impl Iterator<Item = Finding> {
    let listeners = config.listeners.iter().map(|listener| (listener.name.as_str(), &listener.tls));
    let listeners = listeners.chain([(METRICS_LISTENER, &config.security.metrics_tls)]);
    let certificates = listeners.filter_map(|(name, tls)| {
        let expiry = ReloadingAcceptor::load(tls.as_ref()?)
            .map(|tls| jiff::Timestamp::from_second(tls.expiry.get() as i64).unwrap_or_default());
        Some(match expiry {
            Err(error) => Finding::ok("certificates", error).fail(MEND_IT),
            Ok(expiry) => {
                let found =
                    Finding::ok("certificates", format!("{name}'s is valid until {expiry}"));
                if expiry > jiff::Timestamp::now() { found } else { found.fail("Renew it") }
            }
        })
    });
    // The default token file is not checked, since the broker creates it.
    let file = &config.security.metrics_token_file;
    let is_read =
        file.origin != Origin::Default && config.security.metrics_access != MetricsAccess::Open;
    let token = is_read.then(|| read_secret(file).err()).flatten();
    certificates.chain(token.map(|error| Finding::ok("settings", error).fail(MEND_IT)))
}
