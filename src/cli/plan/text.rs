//! A plan, with its working.

use std::time::Duration;

use unicode_width::UnicodeWidthStr;

use super::Working;
use crate::base::metrics::units::{Bytes, Many};
use crate::cli::values::Typed;
use crate::planner::costs::{Footprint, TIERS_YEAR, Tier};
use crate::planner::figures::{Figure, Span};
use crate::planner::terms::{DEFAULT_CATCH_UP, DEFAULT_DOWNTIME};

pub fn of(working: &Working<'_>) -> String {
    let Working { flags, plan, warnings, .. } = working;
    let (producers, consumers) = (working.producers(), working.consumers());
    let width = producers.width().max(consumers.width());
    let digits = plan.partitions.to_string().len();
    let mut lines = vec![("multiplier", working.multiplier())];
    lines.extend(working.egress().map(|it| ("egress", it)));
    lines.extend([
        ("producers", format!("{producers:width$} = {:digits$}", plan.producer_partitions)),
        ("consumers", format!("{consumers:width$} = {:digits$}", plan.consumer_partitions)),
        ("budget", working.budget()),
    ]);
    lines.extend(flags.current.map(|it| ("keys", working.keys(it))));
    lines.push(("cost", cost(Footprint::of(working.final_count()))));
    lines.extend(flags.tier.map(|it| ("hosted", working.hosted(it))));
    lines.extend(warnings.iter().map(|it| ("warning", it.clone())));

    let lines: String = lines.iter().map(|(label, text)| format!("{label:12}{text}\n")).collect();
    let count = Many(plan.partitions as usize, "partition");
    format!("{count} ({}s decide)\n\n{lines}", plan.limited_by.name())
}

fn unless(is_given: bool) -> &'static str {
    if is_given { "" } else { " (default)" }
}

fn cost(Footprint { files, memory_bytes, disk_bytes, metric_series }: Footprint) -> String {
    let (memory, disk) = (Bytes(memory_bytes), Bytes(disk_bytes));
    format!(
        "{files} files, {memory} of memory, {disk} of disk and {metric_series} metric series, before any traffic"
    )
}

impl Working<'_> {
    fn multiplier(&self) -> String {
        let (sizing, multiplier) = (&self.flags.sizing, &self.inputs.multiplier);
        if sizing.multiplier.is_some() {
            return multiplier.to_string();
        }
        let is_given = sizing.downtime.is_some() || sizing.catch_up.is_some();
        let show = |flag: &Option<Typed<Duration>>, default: Duration| match flag {
            Some(typed) => typed.to_string(),
            None => format!("{}{}", Span(default.as_secs_f64()), unless(!is_given)),
        };
        let (downtime, catch_up) =
            (show(&sizing.downtime, DEFAULT_DOWNTIME), show(&sizing.catch_up, DEFAULT_CATCH_UP));
        format!("1 + {downtime} / {catch_up} = {multiplier}{}", unless(is_given))
    }

    /// If it has a working of its own.
    fn egress(&self) -> Option<String> {
        let flags = self.flags;
        let each = match &flags.processing_time {
            Some(time) => format!("{} / {time}", self.record_size()),
            None => format!("{}{}", self.sequential_egress, unless(flags.sizing.egress.is_some())),
        };
        let parallel = flags.workers.zip(flags.efficiency.as_ref());
        let parallel =
            parallel.map(|(it, share)| format!(" × {} × {share}", Many(it as usize, "worker")));
        (flags.processing_time.is_some() || parallel.is_some())
            .then(|| format!("{each}{} = {}", parallel.unwrap_or_default(), self.inputs.egress))
    }

    fn producers(&self) -> String {
        let (flags, inputs) = (self.flags, &self.inputs);
        let source = if flags.peak.is_some() { "" } else { " (the average)" };
        let default = unless(flags.sizing.ingress.is_some());
        format!("peak {}{source} / {}{default}", inputs.peak(), inputs.ingress)
    }

    fn consumers(&self) -> String {
        let (inputs, requirement) = (&self.inputs, &self.plan.consumer_requirement);
        let mut demand = format!("{} × {}", inputs.avg, inputs.multiplier);
        if inputs.keep_up_at_peak {
            demand = format!("max({demand}, peak {})", inputs.peak());
        }
        let default = unless(self.flags.sizing.egress.is_some() || self.egress().is_some());
        format!("{demand} = {requirement} / {}{default}", inputs.egress)
    }

    fn budget(&self) -> String {
        let (seconds, size) = (self.budget_seconds(), self.record_size());
        let time = match seconds {
            ..1.0 => format!("{} ms", Figure(seconds * 1e3)),
            _ => format!("{} s", Figure(seconds)),
        };
        let who = if self.flags.workers.is_some() { " for a lone worker" } else { "" };
        let known = if self.flags.record_size.is_some() { "with" } else { "assuming" };
        format!(
            "{time} per record ({} records/s){who}, {known} {size} records",
            Figure(1.0 / seconds)
        )
    }

    fn record_size(&self) -> String {
        match self.record_bytes.approximate() {
            bytes @ ..1e3 => format!("{} B", Figure(bytes)),
            bytes @ ..1e6 => format!("{} kB", Figure(bytes / 1e3)),
            bytes => format!("{} MB", Figure(bytes / 1e6)),
        }
    }

    fn keys(&self, current: u32) -> String {
        let options: Vec<_> = self.growth().iter().map(ToString::to_string).collect();
        match options.is_empty() {
            true => format!(
                "none need move: the {current} that it has are enough, and a count cannot fall"
            ),
            false => options.join("; "),
        }
    }

    fn hosted(&self, tier: Tier) -> String {
        let units = tier.units(&self.inputs, &self.plan, self.final_count());
        let [ingress, egress, partitions] = units.ratios.map(Figure);
        let more = Some(units.while_catching_up).filter(|it| *it > units.needed);
        format!(
            "{} {} on {} (ingress {ingress}, egress {egress}, partitions {partitions}, by the limits of {TIERS_YEAR}){}",
            units.needed,
            tier.unit,
            tier.name,
            more.map(|it| format!("; {it} to catch up at full speed")).unwrap_or_default()
        )
    }
}
