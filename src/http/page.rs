//! Prometheus's text format.

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

/// A name, a type, and the help text.
pub type Family = (&'static str, MetricType, &'static str);
pub type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Page(pub String);

impl Page {
    pub fn add(
        &mut self,
        family: Family,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> prometheus::Result<()> {
        self.add_fractions(family, series.into_iter().map(|(labels, it)| (labels, it as f64)))
    }

    pub fn add_fractions(
        &mut self,
        (name, kind, help): Family,
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) -> prometheus::Result<()> {
        let metrics: Vec<_> = series.into_iter().map(|series| metric(kind, series)).collect();
        if metrics.is_empty() {
            return Ok(());
        }
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(metrics);
        TextEncoder::new().encode_utf8(&[family], &mut self.0)
    }
}

fn metric(kind: MetricType, (labels, value): (Labels, f64)) -> Metric {
    let pair = |(name, value): (&str, String)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value);
        pair
    };
    let mut metric = Metric::from_label(labels.into_iter().map(pair).collect());
    if kind == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(value);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
    }
    metric
}
