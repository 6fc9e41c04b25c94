//! `sapwood plan`.

mod disk;
mod json;
mod text;

use std::time::Duration;

use self::disk::{DiskFlags, DiskPlan};
use super::report::{self, Format};
use super::sizing::Sizing;
use super::values::{Typed, typed};
use super::{Failure, Result};
use crate::planner::costs::{Growth, TIERS, Tier};
use crate::planner::exact::Exact;
use crate::planner::syntax::{self, Flow};
use crate::planner::terms::{DEFAULT_DOWNTIME, DEFAULT_RECORD_BYTES};
use crate::planner::{self, Inputs, PlanError, Rate, Side};

/// Work out how many partitions and how much disk a topic needs
///
/// partitions = ceil(max(peak / ingress, avg × multiplier / egress)). It needs no broker. A RATE is
/// 2MB/s, 500kB/s, 2MiB/s or 400rec/s, and a bare number is MB/s.
#[derive(clap::Args)]
#[command(override_usage = "sapwood plan --avg <RATE> [OPTIONS]")]
pub struct Plan {
    /// The topic's usual write rate
    #[arg(long, value_name = "RATE", allow_hyphen_values = true, value_parser = typed(syntax::flow))]
    avg: Option<Typed<Flow>>,
    /// The topic's highest write rate [default: the average]
    #[arg(long, value_name = "RATE", allow_hyphen_values = true, value_parser = typed(syntax::flow))]
    peak: Option<Typed<Flow>>,
    #[command(flatten)]
    sizing: Sizing,
    /// How long a consumer takes over each record; an alternative to --egress
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, value_parser = typed(syntax::nonzero_duration))]
    processing_time: Option<Typed<Duration>>,
    /// The mean size of a record [default: 5kB]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, value_parser = syntax::size)]
    record_size: Option<Exact>,
    /// How many records a consumer works on at once; needs --efficiency
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = syntax::count)]
    workers: Option<u32>,
    /// Each worker's rate, as a share of a lone worker's; see `sapwood measure scaling`
    #[arg(long, value_name = "SHARE", allow_hyphen_values = true, value_parser = typed(syntax::share))]
    efficiency: Option<Typed<Exact>>,
    /// Size consumers so that lag does not grow even at the peak
    #[arg(long)]
    keep_up_at_peak: bool,
    /// The topic's present number of partitions, to see how many keys a change would move
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = syntax::count)]
    current: Option<u32>,
    /// Count Confluent Cloud's capacity units: basic, standard, enterprise, freight or dedicated
    #[arg(long, value_name = "TIER", value_parser = tier)]
    tier: Option<Tier>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    disk: DiskFlags,
}

/// A plan, with everything that is needed to show how it came about.
struct Calculation<'a> {
    flags: &'a Plan,
    inputs: Inputs,
    plan: planner::Plan,
    record_bytes: Exact,
    /// The egress of one worker.
    sequential_egress: Rate,
    disk: DiskPlan,
    warnings: Vec<String>,
}

fn tier(text: &str) -> Result<Tier, &'static str> {
    let found = TIERS.into_iter().find(|tier| tier.name.eq_ignore_ascii_case(text.trim()));
    found.ok_or("expected basic, standard, enterprise, freight or dedicated")
}

impl Plan {
    pub fn run(self) -> Result<()> {
        let calculation = self.calculate()?;
        if self.format.is_json() {
            return report::print_json(&json::of(&calculation));
        }
        report::print(text::of(&calculation))
    }

    fn calculate(&self) -> Result<Calculation<'_>> {
        let record_bytes = self.record_size.clone().unwrap_or(DEFAULT_RECORD_BYTES.into());
        let rate =
            |flag: &Option<Typed<Flow>>| Some(Rate(flag.as_ref()?.value.bytes(&record_bytes)));
        let missing =
            || Failure::usage("--avg is missing; give the usual write rate, such as --avg 2MB/s");
        let defaults = Inputs::new(rate(&self.avg).ok_or_else(missing)?);
        let sequential_egress = match (&self.sizing.egress, &self.processing_time) {
            (Some(egress), Some(time)) => {
                return Err(Failure::usage(format!(
                    "--egress {egress} cannot be used with --processing-time {time}; give either \
                     --egress 0.1MB/s or --processing-time 50ms"
                )));
            }
            (_, Some(time)) => Rate(&record_bytes / &Exact::seconds(time.value)),
            (egress, None) => rate(egress).unwrap_or(defaults.egress),
        };
        let inputs = Inputs {
            avg: defaults.avg,
            peak: rate(&self.peak),
            ingress: rate(&self.sizing.ingress).unwrap_or(defaults.ingress),
            egress: Rate(self.speed_up()? * &sequential_egress.0),
            multiplier: self.sizing.multiplier()?,
            keep_up_at_peak: self.keep_up_at_peak,
        };
        let plan = planner::plan(&inputs).map_err(|error| self.explain(error, &inputs))?;
        let partitions = self.final_count(&plan);
        let disk = self.disk.plan(&inputs, partitions, self.sizing.headroom())?;
        let mut warnings =
            plan.warnings(self.current.unwrap_or(0), ", and --keep-up-at-peak plans for that");
        warnings.extend(self.downtime().and_then(|time| disk.loss_during(time, partitions)));
        Ok(Calculation {
            flags: self,
            inputs,
            plan,
            record_bytes,
            sequential_egress,
            disk,
            warnings,
        })
    }

    /// The number of partitions that the topic will have. It is never below the current one, since
    /// a count cannot fall.
    fn final_count(&self, plan: &planner::Plan) -> u32 {
        plan.partitions.max(self.current.unwrap_or(0))
    }

    /// The outage to plan for. A multiplier that is given directly does not say how long it is.
    fn downtime(&self) -> Option<Duration> {
        let downtime = self.sizing.downtime.as_ref().map_or(DEFAULT_DOWNTIME, |flag| flag.value);
        self.sizing.multiplier.is_none().then_some(downtime)
    }

    /// The factor by which parallel workers multiply the egress: workers × efficiency.
    fn speed_up(&self) -> Result<Exact> {
        match (self.workers, &self.efficiency) {
            (Some(workers), Some(share)) => Ok(&share.value * &u64::from(workers).into()),
            (None, None) => Ok(1.into()),
            (Some(workers), None) => Err(Failure::usage(format!(
                "--workers {workers} needs an efficiency that you have measured, such as --efficiency 0.8"
            ))),
            (None, Some(efficiency)) => Err(Failure::usage(format!(
                "--efficiency {efficiency} needs a number of workers, such as --workers 4"
            ))),
        }
    }

    /// Words the planner's error in terms of the flags that were typed.
    fn explain(&self, error: PlanError, inputs: &Inputs) -> Failure {
        let given =
            |flag: &Option<Typed<Flow>>| flag.as_ref().map(Typed::to_string).unwrap_or_default();
        let [avg, peak] = [&self.avg, &self.peak].map(given);
        let demand = match &self.peak {
            Some(_) => format!("--avg {avg} and --peak {peak}"),
            None => format!("--avg {avg}"),
        };
        Failure::usage(match error {
            PlanError::PeakBelowAverage => format!(
                "--peak {peak} is below --avg {avg}; give the highest write rate, such as --avg 2 --peak 6"
            ),
            PlanError::TooMany(Side::Producer) => format!(
                "for {demand}, with --ingress {}, {error}; expected rates such as --avg 2MB/s --ingress 6MB/s",
                inputs.ingress
            ),
            PlanError::TooMany(Side::Consumer) => format!(
                "for {demand}, with --multiplier {} and --egress {}, {error}; expected rates such as \
                 --avg 2MB/s --egress 0.1MB/s",
                inputs.multiplier, inputs.egress
            ),
        })
    }
}

impl Calculation<'_> {
    /// The time that each worker has for a record.
    fn budget_seconds(&self) -> f64 {
        (&self.record_bytes / &self.sequential_egress.0).approximate()
    }

    fn final_count(&self) -> u32 {
        self.flags.final_count(&self.plan)
    }

    fn growth(&self) -> Vec<Growth> {
        let Some(current) = self.flags.current else { return Vec::new() };
        Growth::options(current, self.plan.partitions)
    }
}
