//! A plan as JSON. Scripts rely on these keys, so add to them, but never change one.

use std::time::Duration;

use serde_json::{Value, json};

use super::Calculation;
use crate::cli::values::Typed;
use crate::planner::Rate;
use crate::planner::costs::{Footprint, TIERS_YEAR};
use crate::planner::terms::{DEFAULT_CATCH_UP, DEFAULT_DOWNTIME};

pub fn of(calculation: &Calculation<'_>) -> Value {
    let Calculation { flags, inputs, plan, warnings, .. } = calculation;
    let hosted = flags.tier.map(|tier| {
        let units = tier.units(inputs, plan, calculation.final_count());
        let [ingress, egress, partitions] = units.ratios;
        json!({
            "tier": tier.name,
            "limits_year": TIERS_YEAR,
            "units": units.needed,
            "units_while_catching_up": units.while_catching_up,
            "ratios": { "ingress": ingress, "egress": egress, "partitions": partitions },
        })
    });
    json!({
        "partitions": plan.partitions,
        "limited_by": plan.limited_by.name(),
        "multiplier": inputs.multiplier.value(),
        "producer_partitions": plan.producer_partitions,
        "consumer_partitions": plan.consumer_partitions,
        "partitions_to_keep_up": plan.partitions_to_keep_up,
        "budget_seconds": calculation.budget_seconds(),
        "inputs": inputs_of(calculation),
        "growth": calculation.growth(),
        "cost": Footprint::of(calculation.final_count()),
        "hosted": hosted,
        "warnings": warnings,
    })
}

fn inputs_of(Calculation { flags, inputs, record_bytes, .. }: &Calculation<'_>) -> Value {
    let input = |value: f64, unit: Option<&str>, is_given| json!({ "value": value, "unit": unit, "source": if is_given { "given" } else { "default" } });
    let sizing = &flags.sizing;
    let rate = |rate: &Rate, is_given| input(rate.bytes_per_second(), Some("bytes/s"), is_given);
    let time = |time: Duration, is_given| input(time.as_secs_f64(), Some("s"), is_given);
    let outage = |flag: &Option<Typed<Duration>>, default| {
        let value = flag.as_ref().map_or(default, |flag| flag.value);
        sizing.multiplier.is_none().then(|| time(value, flag.is_some()))
    };
    let has_egress = sizing.egress.is_some() || flags.processing_time.is_some();
    let has_outage = sizing.downtime.is_some() || sizing.catch_up.is_some();
    json!({
        "avg": rate(&inputs.avg, true),
        "peak": rate(inputs.peak(), flags.peak.is_some()),
        "ingress": rate(&inputs.ingress, sizing.ingress.is_some()),
        "egress": rate(&inputs.egress, has_egress),
        "record_size": input(record_bytes.approximate(), Some("bytes"), flags.record_size.is_some()),
        "processing_time": flags.processing_time.as_ref().map(|flag| time(flag.value, true)),
        "downtime": outage(&sizing.downtime, DEFAULT_DOWNTIME),
        "catch_up": outage(&sizing.catch_up, DEFAULT_CATCH_UP),
        "multiplier": input(inputs.multiplier.value(), None, has_outage || sizing.multiplier.is_some()),
        "workers": flags.workers.map(|count| input(count.into(), None, true)),
        "efficiency": flags.efficiency.as_ref().map(|flag| input(flag.value.approximate(), None, true)),
    })
}
