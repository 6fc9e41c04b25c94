//! The checks of `sapwood doctor`. Whatever would stop the broker is found by the broker's own
//! [`preflight`] checks. The rest are about how well it would serve.

mod data_dir;
mod finding;
mod host;
mod security;
pub mod systemd;

pub use self::finding::{Finding, Report, Verdict};
use self::systemd::Unit;
use crate::base::config::{BrokerConfig, ConfigError, Review};
use crate::broker::server::{BindFailure, ListenError, preflight};

const EDIT: &str = "Edit the settings";

/// Runs every check on a [draft](BrokerConfig::draft) of the settings. `unit` is the systemd unit
/// that will run the broker, if this process is outside that unit's sandbox.
pub async fn examine(config: &BrokerConfig, mut review: Review, unit: Option<&Unit>) -> Report {
    let is_usage = review.is_usage();
    let resources = preflight::settings(config, &mut review);
    let mut findings = Vec::from_iter(unit.map(Unit::outside_finding));
    let warnings = review.warnings.iter().map(|text| Finding::ok("settings", text).warn(EDIT));
    findings.extend(warnings);
    let refusals = review.take_refusals().into_iter();
    findings.extend(refusals.map(|refusal| Finding::ok("settings", refusal).fail(EDIT)));
    findings.extend(unit.into_iter().flat_map(|unit| unit.examine_paths(config, &review)));
    findings.extend(security::examine(config, &mut review));
    findings.extend(listeners(config, &review, unit).await);
    findings.extend(host::examine(config, resources.as_ref()));
    if !review.is_in_doubt("log.dirs") {
        findings.extend(security::users(config).await);
        findings.extend(data_dir::examine(config, &review, unit).await);
    }
    Report { checks: findings, is_usage }
}

/// The only finding if the settings cannot even be read.
pub fn unreadable(error: &ConfigError) -> Finding {
    Finding::ok("settings", error).fail("Give a properties file that the broker's user can read")
}

async fn listeners(config: &BrokerConfig, review: &Review, unit: Option<&Unit>) -> Vec<Finding> {
    let mut errors = preflight::ports(config, review).await;
    if unit.is_some_and(Unit::may_bind_low_ports) {
        errors.retain(|error| !matches!(error.cause, BindFailure::Privileged));
    }
    if errors.is_empty() && !review.is_in_doubt("listeners") {
        let endpoints = config.listeners.iter().map(|listener| &listener.bind);
        let endpoints = endpoints.chain(&config.metrics_listen).map(ToString::to_string);
        return vec![Finding::ok("listeners", Vec::from_iter(endpoints).join(", "))];
    }
    let finding = |error: &ListenError| {
        let found = Finding::ok("listeners", error);
        // A move from Kafka begins with a check of its settings, while it still serves.
        if matches!(error.cause, BindFailure::TakenByKafka) {
            found.warn(error.remedy())
        } else {
            found.fail(error.remedy())
        }
    };
    errors.iter().map(finding).collect()
}
