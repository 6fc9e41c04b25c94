//! A plan as JSON. Scripts rely on these keys, so add to them, but never change one.

use std::time::Duration;

use serde_json::{Value, json};

use super::Calculation;
use super::disk::DiskPlan;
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
        "disk": disk_of(&calculation.disk),
        "cost": Footprint::of(calculation.final_count()),
        "hosted": hosted,
        "warnings": warnings,
    })
}

/// All but the growth is null if nothing limits the topic's size.
fn disk_of(disk: &DiskPlan) -> Value {
    let whole = |bytes: f64| bytes.round() as u64;
    let copy = disk.need.map(|need| need.copy);
    json!({
        "limited_by": copy.map(|copy| copy.limited_by),
        "retained_bytes": copy.map(|copy| whole(copy.retained)),
        "awaiting_cleanup_bytes": copy.map(|copy| whole(copy.awaiting_cleanup)),
        "overhead_bytes": copy.map(|copy| whole(copy.overhead)),
        "copy_bytes": copy.map(|copy| whole(copy.total())),
        "total_bytes": disk.need.map(|need| whole(need.total_bytes)),
        "broker_bytes": disk.need.map(|need| whole(need.broker_bytes)),
        "daily_bytes": whole(disk.daily_bytes),
    })
}

fn inputs_of(Calculation { flags, inputs, record_bytes, disk, .. }: &Calculation<'_>) -> Value {
    let input = |value: f64, unit: Option<&str>, is_given| json!({ "value": value, "unit": unit, "source": if is_given { "given" } else { "default" } });
    let sizing = &flags.sizing;
    let rate = |rate: &Rate, is_given| input(rate.bytes_per_second(), Some("bytes/s"), is_given);
    let time = |time: Duration, is_given| input(time.as_secs_f64(), Some("s"), is_given);
    let outage = |flag: &Option<Typed<Duration>>, default| {
        let value = flag.as_ref().map_or(default, |flag| flag.value);
        sizing.multiplier.is_none().then(|| time(value, flag.is_some()))
    };
    let millis = |millis: i64, is_given| input(millis as f64 / 1e3, Some("s"), is_given);
    let bytes = |bytes: f64, is_given| input(bytes, Some("bytes"), is_given);
    let config = &disk.config;
    let has_egress = sizing.egress.is_some() || flags.processing_time.is_some();
    let has_outage = sizing.downtime.is_some() || sizing.catch_up.is_some();
    json!({
        "avg_bytes_per_second": rate(&inputs.avg, true),
        "peak_bytes_per_second": rate(inputs.peak(), flags.peak.is_some()),
        "ingress_bytes_per_second": rate(&inputs.ingress, sizing.ingress.is_some()),
        "egress_bytes_per_second": rate(&inputs.egress, has_egress),
        "record_bytes": bytes(record_bytes.approximate(), flags.record_size.is_some()),
        "processing_seconds": flags.processing_time.as_ref().map(|flag| time(flag.value, true)),
        "downtime_seconds": outage(&sizing.downtime, DEFAULT_DOWNTIME),
        "catch_up_seconds": outage(&sizing.catch_up, DEFAULT_CATCH_UP),
        "multiplier": input(inputs.multiplier.value(), None, has_outage || sizing.multiplier.is_some()),
        "workers": flags.workers.map(|count| input(count.into(), None, true)),
        "efficiency": flags.efficiency.as_ref().map(|flag| input(flag.value.approximate(), None, true)),
        "retention_seconds": config.retention_ms.map(|limit| millis(limit, flags.disk.retention.is_some())),
        "retention_bytes": config.retention_bytes.map(|limit| bytes(limit as f64, true)),
        "compacted_bytes": flags.disk.compacted.as_ref().map(|size| bytes(size.approximate(), true)),
        "segment_bytes": bytes(config.segment_bytes as f64, flags.disk.segment_bytes.is_some()),
        "segment_seconds": millis(config.segment_ms, flags.disk.segment_time.is_some()),
        "compression_ratio": input(disk.compression_ratio, None, flags.disk.compression_ratio.is_some()),
        "replication_factor": input(disk.replication_factor.into(), None, flags.disk.replication_factor.is_some()),
        "brokers": input(disk.brokers.into(), None, flags.disk.brokers.is_some()),
        "headroom_ratio": input(disk.headroom, None, sizing.headroom.is_some()),
    })
}
