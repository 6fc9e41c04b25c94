//! An experiment's results in words and a table.

use std::time::Duration;

use crate::base::metrics::units::Plural;
use crate::cli::Result;
use crate::cli::report::{self, Field, Quantity, field};
use crate::planner::figures::{Figure, Span, Throughput};
use crate::tools::measure::{Experiment, Outcome, Parallelism, Settings, Step};

/// The note before an experiment, which says how long it will take.
pub fn forecast(experiment: &Experiment, settings: &Settings) -> String {
    let steps = experiment.loads().len();
    let disk = match experiment {
        Experiment::Ingress { .. } => {
            ". A step writes as fast as the broker allows, and all of it may stay on disk until the step ends"
        }
        _ => "",
    };
    let [each, total] = [1, steps as u32].map(|steps| span(settings.step_time() * steps));
    format!("{} of {each} will take about {total}{disk}", Plural(steps, "step"))
}

/// Describes the settings, in two lines.
pub fn conditions(Outcome { settings, experiment, .. }: &Outcome<'_>) -> [String; 2] {
    let own = match experiment {
        Experiment::Ingress { max_latency, .. } => format!(", p99 within {}", span(*max_latency)),
        Experiment::Egress { .. } => String::new(),
        Experiment::Scaling { processing_time, .. } => {
            format!(", {} for each record", span(*processing_time))
        }
    };
    let Settings { cluster, record_bytes, batch_bytes, window, windows } = settings;
    let [record, batch] = [record_bytes, batch_bytes].map(|bytes| Figure(*bytes as f64 / 1e3));
    let standard = if settings.is_standard() { "" } else { " (non-standard: under 1m)" };
    let broker = &cluster.bootstrap[0];
    [
        format!("{broker}: {record} kB records in batches of up to {batch} kB, acks=all{own}"),
        format!("{windows} windows of {}{standard}, after one to warm up", span(*window)),
    ]
}

pub fn of(outcome: &Outcome<'_>) -> Result<String> {
    let table = report::render(|report| {
        outcome.steps.iter().try_for_each(|step| report.row(&row(outcome, step)))
    })?;
    let plan = |step: &Step| format!("sapwood plan {} --avg <rate>", plan_flags(outcome, step));
    let cautious = |step: &Step| {
        let rate = Throughput(step.rate_each());
        format!(
            "A partition sustains at least {rate}. To err towards more partitions, use: {}\n",
            plan(step)
        )
    };
    let advice = outcome.chosen().map(|step| format!("Use: {}\n", plan(step)));
    let advice = advice.or_else(|| outcome.lower_bound().map(cautious));
    let remarks: String = remarks(outcome).iter().map(|remark| format!("{remark}\n")).collect();
    let conditions = conditions(outcome).join("\n");
    Ok(format!("{conditions}\n{table}{remarks}{}", advice.unwrap_or_default()))
}

/// Says what, other than the broker's speed, has shaped the figures. Each remark is a short line.
pub fn remarks(outcome: &Outcome<'_>) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(step) = outcome.fastest_throttled() {
        let rate = Figure(step.spread.mean / 1e6);
        remarks.push(format!(
            "A quota throttled this client to {rate} MB/s in all. That is not a partition's capacity."
        ));
    }
    let interruptions: u32 = outcome.steps.iter().map(|step| step.interruptions).sum();
    if interruptions > 0 {
        let times = Plural(interruptions as usize, "time");
        remarks
            .push(format!("Writes broke off {times}, as when a leader moves or a broker stops."));
    }
    remarks
}

/// The value that sets a step apart from the others: its count or its processing time.
pub fn label(experiment: &Experiment, step: &Step) -> String {
    match experiment {
        Experiment::Egress { .. } => span(step.load.processing_time().unwrap_or_default()),
        _ => step.load.count().to_string(),
    }
}

fn span(duration: Duration) -> String {
    Span(duration.as_secs_f64()).to_string()
}

fn row(outcome: &Outcome<'_>, step: &Step) -> Vec<Field<'static>> {
    let megabytes = |rate: f64| Quantity::Figure(rate / 1e6);
    let latency = |time: Duration| Quantity::Seconds(time.as_secs_f64());
    let total = megabytes(step.spread.mean);
    let records = Quantity::Rate(step.spread.mean / outcome.settings.record_bytes as f64);
    let mut fields = match outcome.experiment {
        Experiment::Ingress { .. } => vec![
            field("partitions", step.load.count()),
            field("total MB/s", total),
            field("per partition", megabytes(step.rate_each())),
            field("p50", step.p50.map(latency)),
            field("p99", step.p99.map(latency)),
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
    fields.push(field("verdict", outcome.rejection(step).unwrap_or(passed)));
    fields
}

/// The flags that pass a step's result to `sapwood plan`.
fn plan_flags(outcome: &Outcome<'_>, step: &Step) -> String {
    let megabytes = |rate| Throughput(rate).megabytes();
    let size = format!("--record-size {}", outcome.settings.record_bytes);
    match outcome.experiment {
        Experiment::Ingress { .. } => format!("--ingress {}", megabytes(step.rate_each())),
        Experiment::Scaling { by: Parallelism::Workers, .. } if !step.is_throttled => format!(
            "--egress {} {size} --workers {} --efficiency {}",
            megabytes(outcome.steps[0].rate_each()),
            step.load.count(),
            Figure(outcome.efficiency(step).unwrap_or(1.0).min(1.0))
        ),
        _ => format!("--egress {} {size}", megabytes(step.rate_each())),
    }
}
