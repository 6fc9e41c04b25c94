//! An experiment for scripts, which rely on these keys: add to them, never change them.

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
        "steps": Vec::from_iter(steps.iter().map(|it| step(outcome, it))),
        "complete": outcome.is_complete(),
        "result": outcome.chosen().map(|it| step(outcome, it)),
    })
}

fn step(outcome: &Outcome<'_>, step: &Step) -> Value {
    let mut fields = json!({
        "windows": step.windows,
        "bytes_per_second": step.spread.mean,
        "bytes_per_second_each": step.rate_each(),
        "records_per_second": step.spread.mean / outcome.settings.record_bytes as f64,
        "cv": step.spread.cv,
        "stable": step.spread.is_stable(),
        "passed": outcome.flaw(step).is_none(),
        "chosen": outcome.is_chosen(step),
    });
    match outcome.experiment {
        Experiment::Ingress { .. } => {
            fields["partitions"] = json!(step.load.count());
            fields["p50_seconds"] = json!(step.p50.map(|it| it.as_secs_f64()));
            fields["p99_seconds"] = json!(step.p99.map(|it| it.as_secs_f64()));
        }
        Experiment::Egress { .. } => {
            fields["processing_seconds"] =
                json!(step.load.processing_time.map(|it| it.as_secs_f64()));
        }
        Experiment::Scaling { by, .. } => {
            fields[by.name()] = json!(step.load.count());
            fields["efficiency"] = json!(outcome.efficiency(step));
        }
    }
    fields
}
