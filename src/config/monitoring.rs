//! The settings of metrics and logs.

use tracing::Level;

use super::Values;

#[derive(Clone, Copy)]
pub struct MetricsConfig {
    /// Otherwise each topic has one series for all its partitions.
    pub per_partition: bool,
    pub exporter_names: ExporterNames,
}

/// Which of kafka_exporter's names are on the page. Each includes the one before.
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

impl MetricsConfig {
    pub(super) fn resolve(values: &Values) -> Self {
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
    pub(super) fn resolve(values: &Values) -> Self {
        let json = values.get::<String>("sapwood.logging.format") == "json";
        Self { json, level: values.get("sapwood.logging.level") }
    }
}

impl Default for LoggingConfig {
    fn default() -> Self {
        Self { json: false, level: Level::INFO }
    }
}
