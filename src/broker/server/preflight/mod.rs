//! Finding out what would stop a start, without changing anything. `serve` and `doctor` both make
//! these checks, so they find the same causes and give the same remedies.
//!
//! Each takes a [draft](BrokerConfig::draft) of the settings, and skips what its review has put in
//! doubt.

mod data_dir;
mod ports;

use std::path::Path;

use super::error::Cause;
use super::host::Resources;
use super::temporary_storage;
use crate::base::config::{BrokerConfig, Endpoint, MetricsAccess, Origin, Review};
use crate::security::read_secret;
use crate::security::tls::ReloadingAcceptor;

pub use data_dir::data_dir;
pub use ports::ports;

/// The checks before a start. If any fails, the error also has whatever the start itself would have
/// met later.
pub(super) async fn check(config: &BrokerConfig, mut review: Review) -> Result<Resources, Cause> {
    let resources = settings(config, &mut review);
    certificates(config, &mut review);
    if !review.is_in_doubt("log.dirs") {
        review.keep(temporary_storage::check(config));
    }
    let mut causes = Vec::from_iter(review.take_refusals().into_iter().map(Cause::from));
    let of_place = data_dir::check_place(config, &review).await;
    // A start that may succeed leaves the ports and the stored files until it has locked the data
    // directory, since a broker that is just ending may still have them.
    if let Some(resources) = resources.filter(|_| causes.is_empty() && of_place.is_empty()) {
        return Ok(resources);
    }
    causes.extend(ports(config, &review).await.into_iter().map(Cause::from));
    causes.extend(if of_place.is_empty() { data_dir(config, &review).await } else { of_place });
    Err(Cause::Several(causes))
}

/// Checks the settings against the machine, and reads the metrics token. Returns the broker's share
/// of the machine, unless that is refused.
pub fn settings(config: &BrokerConfig, review: &mut Review) -> Option<Resources> {
    let file = &config.security.metrics_token_file;
    let needs_token = match config.security.metrics_access {
        MetricsAccess::Open => false,
        MetricsAccess::TokenBeyondLoopback => {
            config.metrics_listen.as_ref().is_some_and(Endpoint::is_wildcard)
        }
        MetricsAccess::Token => true,
    };
    // The broker makes the default file if that is missing.
    if needs_token && (file.origin != Origin::Default || Path::new(&file.value).exists()) {
        review.keep(read_secret(file));
    }
    review.keep(Resources::decide(config))
}

/// Loads each listener's keys and certificates. Returns those that load, by the listener's name.
pub fn certificates<'a>(
    config: &'a BrokerConfig,
    review: &mut Review,
) -> Vec<(&'a str, ReloadingAcceptor)> {
    let load = |(name, tls)| Some((name, review.keep(ReloadingAcceptor::load(tls))?));
    config.tls_listeners().filter_map(load).collect()
}
