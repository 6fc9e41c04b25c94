//! An experiment's results as JSON. Scripts rely on these keys, so add to them, but never change
//! one.

use std::time::Duration;

use serde_json::{Value, json};

use crate::planner::stability::MAX_CV;
use crate::tools::measure::{Experiment, Outcome, Step};

pub fn of(outcome: &Outcome<'_>) -> Value {
    let Outcome { settings, experiment, steps } = outcome;
    let mut settings = json!({
        "bootstrap": Vec::from_iter(settings.cluster.bootstrap.iter().map(ToString::to_string)),
        "record_bytes": settings.record_bytes,
        "batch_bytes": settings.batch_bytes,
        "acks": "all",
        "window_seconds": settings.window.as_secs_f64(),
        "windows": settings.windows,
        "max_cv": MAX_CV,
        "standard": settings.is_standard(),
    });
    match experiment {
        Experiment::Ingress { max_latency, .. } => {
            settings["max_latency_seconds"] = json!(max_latency.as_secs_f64())
        }
        Experiment::Egress { .. } => {}
        Experiment::Scaling { processing_time, .. } => {
            settings["processing_seconds"] = json!(processing_time.as_secs_f64());
        }
    }
    json!({
        "experiment": experiment.name(),
        "settings": settings,
        "steps": Vec::from_iter(steps.iter().map(|each| step(outcome, each))),
        "complete": outcome.is_complete(),
        "throttled": outcome.fastest_throttled().is_some(),
        "lower_bound_bytes_per_second": outcome.lower_bound().map(Step::rate_each),
        "result": outcome.chosen().map(|chosen| step(outcome, chosen)),
    })
}

fn step(outcome: &Outcome<'_>, step: &Step) -> Value {
    let mut fields = json!({
        "window_bytes_per_second": step.windows,
        "bytes_per_second": step.spread.mean,
        "bytes_per_second_each": step.rate_each(),
        "records_per_second": step.spread.mean / outcome.settings.record_bytes as f64,
        "cv": step.spread.cv,
        "stable": step.spread.is_stable(),
        "throttled": step.is_throttled,
        "throttled_ratio": step.throttled_ratio,
        "reason": outcome.rejection(step),
        "passed": outcome.rejection(step).is_none(),
        "chosen": outcome.is_chosen(step),
    });
    let seconds = |time: Option<Duration>| json!(time.map(|time| time.as_secs_f64()));
    match outcome.experiment {
        Experiment::Ingress { .. } => {
            fields["partitions"] = json!(step.load.count());
            fields["p50_seconds"] = seconds(step.p50);
            fields["p99_seconds"] = seconds(step.p99);
            fields["interruptions"] = json!(step.interruptions);
        }
        Experiment::Egress { .. } => {
            fields["processing_seconds"] = seconds(step.load.processing_time());
        }
        Experiment::Scaling { by, .. } => {
            fields[by.name()] = json!(step.load.count());
            fields["efficiency"] = json!(outcome.efficiency(step));
        }
    }
    fields
}
