//! A plan in words, with a line for each step of the calculation.

use std::time::Duration;

use unicode_width::UnicodeWidthStr;

use super::Calculation;
use super::disk::Need;
use crate::base::metrics::units::{Bytes, Plural};
use crate::cli::values::Typed;
use crate::planner::costs::{Footprint, TIERS_YEAR, Tier};
use crate::planner::disk::Limit;
use crate::planner::figures::{Figure, Span, Throughput};
use crate::planner::terms::{DEFAULT_CATCH_UP, DEFAULT_DOWNTIME};

pub fn of(calculation: &Calculation<'_>) -> String {
    let Calculation { flags, plan, warnings, .. } = calculation;
    let producers = calculation.producers();
    let consumers = calculation.consumers();
    let width = producers.width().max(consumers.width());
    let digits = plan.partitions.to_string().len();
    let mut lines = vec![("multiplier", calculation.multiplier())];
    lines.extend(calculation.egress().map(|text| ("egress", text)));
    lines.extend([
        ("producers", format!("{producers:width$} = {:digits$}", plan.producer_partitions)),
        ("consumers", format!("{consumers:width$} = {:digits$}", plan.consumer_partitions)),
        ("budget", calculation.budget()),
    ]);
    lines.extend(flags.current.map(|current| ("keys", calculation.keys(current))));
    lines.extend(calculation.disk());
    lines.push(("cost", cost(Footprint::of(calculation.final_count()))));
    lines.extend(flags.tier.map(|tier| ("hosted", calculation.hosted(tier))));
    lines.extend(warnings.iter().map(|text| ("warning", text.clone())));

    let lines: String = lines.iter().map(|(label, text)| format!("{label:12}{text}\n")).collect();
    let count = Plural(plan.partitions as usize, "partition");
    format!("{count} ({}s decide)\n\n{lines}", plan.limited_by.name())
}

/// The mark that follows a value which the user did not give.
fn default_unless(is_given: bool) -> &'static str {
    if is_given { "" } else { " (default)" }
}

fn cost(Footprint { files, memory_bytes, metric_series, .. }: Footprint) -> String {
    let memory = Bytes(memory_bytes);
    format!(
        "{files} files, {memory} of memory and {metric_series} metric series, before any traffic"
    )
}

fn size(bytes: f64) -> Bytes {
    Bytes(bytes.round() as u64)
}

impl Calculation<'_> {
    fn multiplier(&self) -> String {
        let sizing = &self.flags.sizing;
        let multiplier = &self.inputs.multiplier;
        if sizing.multiplier.is_some() {
            return multiplier.to_string();
        }
        let is_given = sizing.downtime.is_some() || sizing.catch_up.is_some();
        let show = |flag: &Option<Typed<Duration>>, default: Duration| match flag {
            Some(typed) => typed.to_string(),
            None => format!("{}{}", Span(default.as_secs_f64()), default_unless(!is_given)),
        };
        let downtime = show(&sizing.downtime, DEFAULT_DOWNTIME);
        let catch_up = show(&sizing.catch_up, DEFAULT_CATCH_UP);
        format!("1 + {downtime} / {catch_up} = {multiplier}{}", default_unless(is_given))
    }

    /// The line that derives the egress, or `None` if it was given directly or is the default.
    fn egress(&self) -> Option<String> {
        let flags = self.flags;
        let default = default_unless(flags.sizing.egress.is_some());
        let each = match &flags.processing_time {
            Some(time) => format!("{} / {time}", self.record_size()),
            None => format!("{}{default}", self.sequential_egress),
        };
        let parallel = flags.workers.zip(flags.efficiency.as_ref());
        let parallel = parallel
            .map(|(count, share)| format!(" × {} × {share}", Plural(count as usize, "worker")));
        (flags.processing_time.is_some() || parallel.is_some())
            .then(|| format!("{each}{} = {}", parallel.unwrap_or_default(), self.inputs.egress))
    }

    fn producers(&self) -> String {
        let Self { flags, inputs, .. } = self;
        let source = if flags.peak.is_some() { "" } else { " (the average)" };
        let default = default_unless(flags.sizing.ingress.is_some());
        format!("peak {}{source} / {}{default}", inputs.peak(), inputs.ingress)
    }

    fn consumers(&self) -> String {
        let Self { inputs, plan, .. } = self;
        let mut demand = format!("{} × {}", inputs.avg, inputs.multiplier);
        if inputs.keep_up_at_peak {
            demand = format!("max({demand}, peak {})", inputs.peak());
        }
        let default = default_unless(self.flags.sizing.egress.is_some() || self.egress().is_some());
        format!("{demand} = {} / {}{default}", plan.consumer_requirement, inputs.egress)
    }

    fn budget(&self) -> String {
        let seconds = self.budget_seconds();
        let time = match seconds {
            ..1.0 => format!("{} ms", Figure(seconds * 1e3)),
            _ => format!("{} s", Figure(seconds)),
        };
        let who = if self.flags.workers.is_some() { " for a lone worker" } else { "" };
        let known = if self.flags.record_size.is_some() { "with" } else { "assuming" };
        let rate = Figure(1.0 / seconds);
        format!("{time} per record ({rate} records/s){who}, {known} {} records", self.record_size())
    }

    fn record_size(&self) -> String {
        match self.record_bytes.approximate() {
            bytes @ ..1e3 => format!("{} B", Figure(bytes)),
            bytes @ ..1e6 => format!("{} kB", Figure(bytes / 1e3)),
            bytes => format!("{} MB", Figure(bytes / 1e6)),
        }
    }

    /// The lines that lead from the retention to the size of the disks.
    fn disk(&self) -> Vec<(&'static str, String)> {
        let Some(need) = self.disk.need else {
            let daily = size(self.disk.daily_bytes);
            let copies = self.copies();
            return vec![("disk", format!("no limit: it grows by {daily} a day, for {copies}"))];
        };
        let copy = format!(
            "{} + {} awaiting cleanup + {} of indexes and reserved space = {}",
            size(need.copy.retained),
            size(need.copy.awaiting_cleanup),
            size(need.copy.overhead),
            size(need.copy.total()),
        );
        vec![("retention", self.retention(need)), ("one copy", copy), ("disk", self.disks(need))]
    }

    fn retention(&self, Need { copy, .. }: Need) -> String {
        let Self { flags, disk, .. } = self;
        let compressed = if disk.compression_ratio < 1.0 { " after compression" } else { "" };
        let kept = match copy.limited_by {
            Limit::Time => {
                let seconds = disk.config.retention_ms.unwrap_or_default() as f64 / 1e3;
                let default = default_unless(flags.disk.retention.is_some());
                // Over a part of a day, the rate is somewhere from the average to the peak.
                let rate = if seconds > 0.0 { copy.retained / seconds } else { disk.ingress.peak };
                format!("{}{default} × {}{compressed}", Span(seconds), Throughput(rate))
            }
            Limit::Size => {
                let each = Bytes(disk.config.retention_bytes.unwrap_or_default());
                format!("{each} × {}", Plural(self.final_count() as usize, "partition"))
            }
            Limit::Compaction => format!("the latest record of each key{compressed}"),
        };
        format!("{kept} = {}", size(copy.retained))
    }

    fn copies(&self) -> String {
        let count = self.disk.replication_factor;
        let default = default_unless(self.flags.disk.replication_factor.is_some());
        format!("{count} {}{default}", if count == 1 { "copy" } else { "copies" })
    }

    fn disks(&self, Need { total_bytes, broker_bytes, .. }: Need) -> String {
        let Self { flags, disk, .. } = self;
        let free = Figure(disk.headroom * 100.0);
        let default = default_unless(flags.sizing.headroom.is_some());
        let all = format!("{} for {} with {free}% free{default}", size(total_bytes), self.copies());
        match disk.brokers {
            1 => all,
            brokers => format!("{all}: {} on each of {brokers} brokers", size(broker_bytes)),
        }
    }

    fn keys(&self, current: u32) -> String {
        let options: Vec<_> = self.growth().iter().map(ToString::to_string).collect();
        if !options.is_empty() {
            return options.join("; ");
        }
        format!("none need move: the {current} that it has are enough, and a count cannot fall")
    }

    fn hosted(&self, tier: Tier) -> String {
        let units = tier.units(&self.inputs, &self.plan, self.final_count());
        let [ingress, egress, partitions] = units.ratios.map(Figure);
        let more = Some(units.while_catching_up).filter(|count| *count > units.needed);
        format!(
            "{} {} on {} (ingress {ingress}, egress {egress}, partitions {partitions}, by the limits of {TIERS_YEAR}){}",
            units.needed,
            tier.unit,
            tier.name,
            more.map(|count| format!("; {count} to catch up at full speed")).unwrap_or_default()
        )
    }
}
