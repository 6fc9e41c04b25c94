//! The settings of metrics, logs and the planner.

use std::time::Duration;

use tracing::Level;

use super::{ConfigValues, Result};

#[derive(Clone, Copy)]
pub struct MetricsConfig {
    /// Whether each partition has its own series. Otherwise a topic has one for all its partitions.
    pub per_partition: bool,
    pub exporter_names: ExporterNames,
}

/// Which of kafka_exporter's metric names are served. Each level includes the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExporterNames {
    Off,
    Basic,
    Full,
}

#[derive(Clone, Copy)]
pub struct LoggingConfig {
    pub json: bool,
    pub level: Level,
}

#[derive(Clone, Copy)]
pub struct PlannerConfig {
    /// The length of the windows over which the planner takes rates.
    pub window: Duration,
    /// How long the planner keeps those windows.
    pub history: Duration,
}

impl PlannerConfig {
    /// With fewer windows than this, a rate cannot be called stable.
    pub const MIN_WINDOWS: u32 = 5;

    pub(super) fn resolve(values: &ConfigValues) -> Result<Self> {
        const WINDOW: &str = "sapwood.planner.window.ms";
        const HISTORY: &str = "sapwood.planner.history.ms";
        let [window, history] = [WINDOW, HISTORY].map(|key| values.millis(key));
        if history >= window * Self::MIN_WINDOWS {
            return Ok(Self { window, history });
        }
        let key = if values.given(HISTORY).is_some() { HISTORY } else { WINDOW };
        let problem =
            format!("leaves under five windows of history; raise {HISTORY}, or lower {WINDOW}");
        Err(values.error(key, problem))
    }
}

impl MetricsConfig {
    pub(super) fn resolve(values: &ConfigValues) -> Self {
        Self {
            per_partition: values.get::<String>("sapwood.metrics.detail") == "partition",
            exporter_names: match &*values.get::<String>("sapwood.metrics.kafka.exporter") {
                "off" => ExporterNames::Off,
                "full" => ExporterNames::Full,
                _ => ExporterNames::Basic,
            },
        }
    }
}

impl LoggingConfig {
    pub(super) fn resolve(values: &ConfigValues) -> Self {
        let json = values.get::<String>("sapwood.logging.format") == "json";
        Self { json, level: values.get("sapwood.logging.level") }
    }
}

impl Default for LoggingConfig {
    fn default() -> Self {
        Self { json: false, level: Level::INFO }
    }
}
