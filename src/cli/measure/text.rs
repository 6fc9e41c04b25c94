//! An experiment in words and a table.

use std::time::Duration;

use crate::base::metrics::units::Many;
use crate::cli::Failure;
use crate::cli::report::{self, Field, Quantity, field};
use crate::planner::figures::{Figure, Span, Throughput};
use crate::tools::measure::{Experiment, Outcome, Parallelism, Settings, Step};

/// What is about to happen.
pub fn forecast(experiment: &Experiment, settings: &Settings) -> String {
    let (steps, each) = (experiment.loads().len(), settings.step_time().as_secs_f64());
    let disk = match experiment {
        Experiment::Ingress { .. } => {
            ". A step writes at full speed, and all of it may stay on disk until the step ends"
        }
        _ => "",
    };
    format!(
        "{} of {} will take about {}{disk}",
        Many(steps, "step"),
        Span(each),
        Span(each * steps as f64)
    )
}

/// The settings, in two lines.
pub fn conditions(Outcome { settings, experiment, .. }: &Outcome<'_>) -> [String; 2] {
    let own = match experiment {
        Experiment::Ingress { max_latency, .. } => format!(", p99 within {}", span(*max_latency)),
        Experiment::Egress { .. } => String::new(),
        Experiment::Scaling { processing_time, .. } => {
            format!(", {} for each record", span(*processing_time))
        }
    };
    let Settings { cluster, record_bytes, batch_bytes, window, windows } = settings;
    let [record, batch] = [record_bytes, batch_bytes].map(|it| Figure(*it as f64 / 1e3));
    let standard = if settings.is_standard() { "" } else { " (non-standard: under 1m)" };
    [
        format!(
            "{}: {record} kB records in batches of up to {batch} kB, acks=all{own}",
            cluster.bootstrap[0]
        ),
        format!("{windows} windows of {}{standard}, after one to warm up", span(*window)),
    ]
}

pub fn of(outcome: &Outcome<'_>) -> Result<String, Failure> {
    let table =
        report::render(|it| outcome.steps.iter().try_for_each(|step| it.row(&row(outcome, step))))?;
    let advice = outcome
        .chosen()
        .map(|it| format!("Use: sapwood plan {} --avg <rate>\n", flags(outcome, it)));
    Ok(format!("{}\n{table}{}", conditions(outcome).join("\n"), advice.unwrap_or_default()))
}

/// What sets the step apart from the others.
pub fn label(experiment: &Experiment, step: &Step) -> String {
    match experiment {
        Experiment::Egress { .. } => span(step.load.processing_time.unwrap_or_default()),
        _ => step.load.count().to_string(),
    }
}

fn span(duration: Duration) -> String {
    Span(duration.as_secs_f64()).to_string()
}

fn row(outcome: &Outcome<'_>, step: &Step) -> Vec<Field<'static>> {
    let megabytes = |rate: f64| Quantity::Figure(rate / 1e6);
    let latency = |it: Option<Duration>| it.map(|it| Quantity::Seconds(it.as_secs_f64()));
    let (total, each) = (megabytes(step.spread.mean), megabytes(step.rate_each()));
    let records = Quantity::Rate(step.spread.mean / outcome.settings.record_bytes as f64);
    let mut fields = match outcome.experiment {
        Experiment::Ingress { .. } => vec![
            field("partitions", step.load.count()),
            field("total MB/s", total),
            field("per partition", each),
            field("p50", latency(step.p50)),
            field("p99", latency(step.p99)),
        ],
        Experiment::Egress { .. } => vec![
            field("per record", label(outcome.experiment, step)),
            field("MB/s", total),
            field("records/s", records),
        ],
        Experiment::Scaling { by, .. } => vec![
            field(by.name(), step.load.count()),
            field("total MB/s", total),
            field("records/s", records),
            field("efficiency", outcome.efficiency(step).map(Quantity::Fraction)),
        ],
    };
    let passed = if outcome.is_chosen(step) { "stable, chosen" } else { "stable" };
    fields.push(field("CV", step.spread.cv.map(Quantity::Fraction)));
    fields.push(field("verdict", outcome.flaw(step).unwrap_or(passed)));
    fields
}

fn flags(outcome: &Outcome<'_>, step: &Step) -> String {
    let megabytes = |rate| Throughput(rate).megabytes();
    let size = format!("--record-size {}", outcome.settings.record_bytes);
    match outcome.experiment {
        Experiment::Ingress { .. } => format!("--ingress {}", megabytes(step.rate_each())),
        Experiment::Scaling { by: Parallelism::Workers, .. } => format!(
            "--egress {} {size} --workers {} --efficiency {}",
            megabytes(outcome.steps[0].rate_each()),
            step.load.count(),
            Figure(outcome.efficiency(step).unwrap_or(1.0).min(1.0))
        ),
        _ => format!("--egress {} {size}", megabytes(step.rate_each())),
    }
}
