//! Kafka's kinds of quota: their keys, their units, and the flags that set them.

use crate::cli::report::{Cell, Field, Quantity, field};
use crate::cli::{Failure, Result};
use crate::client::admin::Entity;
use crate::planner::figures::{Figure, Throughput};
use crate::planner::syntax;
use crate::security::quota::QuotaType;

const BYTES: &str = "bytes/s";
const CONNECTIONS: &str = "connections/s";
/// A quota travels as an f64, which holds every whole number up to here.
const MAX_BYTE_RATE: u64 = 1 << 53;

#[derive(clap::Args)]
#[group(required = true)]
pub struct LimitFlags {
    /// How fast it may write, such as 6MB/s
    #[arg(long, value_name = "RATE", allow_hyphen_values = true, value_parser = byte_rate)]
    producer_byte_rate: Option<f64>,
    /// How fast it may read, such as 6MB/s
    #[arg(long, value_name = "RATE", allow_hyphen_values = true, value_parser = byte_rate)]
    consumer_byte_rate: Option<f64>,
    /// On Kafka, how much of one thread's time its requests may take, in percent
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = positive)]
    request_percentage: Option<f64>,
    /// On Kafka, how many partitions it may create or delete in a second
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = positive)]
    controller_mutation_rate: Option<f64>,
    /// On Kafka, how many connections an address may open in a second
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = syntax::count)]
    connection_creation_rate: Option<u32>,
}

/// Each quota's key and unit, in the order of the flags.
fn kinds() -> [(&'static str, &'static str); 5] {
    [
        (QuotaType::Produce.key(), BYTES),
        (QuotaType::Fetch.key(), BYTES),
        ("request_percentage", "%"),
        ("controller_mutation_rate", "partitions/s"),
        ("connection_creation_rate", CONNECTIONS),
    ]
}

impl LimitFlags {
    /// The keys and the limits to set for `entity`.
    pub fn changes(&self, entity: &Entity) -> Result<Vec<(&'static str, Option<f64>)>> {
        let limits = [
            self.producer_byte_rate,
            self.consumer_byte_rate,
            self.request_percentage,
            self.controller_mutation_rate,
            self.connection_creation_rate.map(f64::from),
        ];
        let given = kinds().into_iter().zip(limits).filter(|(_, limit)| limit.is_some());
        let change = |((key, unit), limit)| match (entity.ip.is_some(), unit == CONNECTIONS) {
            (true, false) => Err("an address has only --connection-creation-rate"),
            (false, true) => Err("--connection-creation-rate is for --ip or --ip-defaults"),
            _ => Ok((key, limit)),
        };
        given.map(change).collect::<Result<_, _>>().map_err(Failure::usage)
    }
}

/// A bare number is refused, since it means bytes to `kafka-configs` and megabytes to `plan`.
fn byte_rate(text: &str) -> Result<f64, String> {
    if !text.contains(|c: char| c.is_alphabetic() && !matches!(c, 'e' | 'E')) {
        return Err("expected a rate with its unit, such as 6MB/s or 1048576B/s".into());
    }
    let rate = syntax::byte_rate(text).map_err(|error| error.to_string())?.ceil();
    let too_large = || "it is too large; for no limit, use `sapwood quota delete`".into();
    if rate <= MAX_BYTE_RATE { Ok(rate as f64) } else { Err(too_large()) }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse::<f64>().ok();
    number.filter(|number| number.is_finite() && *number > 0.0).ok_or("expected a number above 0")
}

/// Parses a quota's key, with hyphens or underscores.
pub fn key(text: &str) -> Result<&'static str, String> {
    let keys = kinds().map(|(key, _)| key);
    let found = keys.into_iter().find(|key| *key == text.replace('-', "_"));
    found.ok_or_else(|| format!("expected one of {}", keys.join(", ")))
}

/// `None` for a quota that Apache Kafka does not have.
fn unit_of(key: &str) -> Option<&'static str> {
    kinds().into_iter().find(|(known, _)| *known == key).map(|(_, unit)| unit)
}

/// A limit as people read it.
pub fn shown(key: &str, limit: f64) -> String {
    match unit_of(key) {
        Some(BYTES) => Throughput(limit).to_string(),
        Some(unit) => format!("{} {unit}", Figure(limit)),
        None => Figure(limit).to_string(),
    }
}

pub fn fields(key: &str, limit: f64) -> [Field<'_>; 4] {
    let is_whole = limit.fract() == 0.0;
    let number =
        if is_whole { Cell::Number(limit as i128) } else { Quantity::Figure(limit).into() };
    [
        field("quota", key),
        field("limit", shown(key, limit)).text_only(),
        field("limit", number).json_only(),
        field("unit", unit_of(key)).json_only(),
    ]
}
