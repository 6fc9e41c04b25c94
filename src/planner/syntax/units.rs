//! The units of size and time, in each way that people spell them.

use super::{NO_SUCH_UNIT, Problem};
use crate::planner::exact::Exact;

pub const BITS_OR_BYTES: Problem =
    "it may mean bits or bytes, so write B or bit, as in MB/s or Mbit/s";

const RECORDS: [&str; 5] = ["rec", "record", "msg", "message", "event"];

/// How many bytes or records one unit stands for.
pub enum Amount {
    Bytes(Exact),
    Records(Exact),
}

/// Reads a unit such as `kB`, `Mbit` or `k msg`. Someone who types `mb` is not minding case, and
/// means bytes. Someone who types `Mb` may mean bits, so that is refused.
pub fn amount(unit: &str) -> Result<Amount, Problem> {
    let unit = unit.trim();
    let lower = unit.to_ascii_lowercase();
    let singular = lower.strip_suffix('s').filter(|rest| !rest.ends_with('b')).unwrap_or(&lower);
    let prefix = |name| scale(singular.strip_suffix(name)?.trim_end()).map(Exact::from);
    if let Some(records) = RECORDS.into_iter().find_map(prefix) {
        Ok(Amount::Records(records))
    } else if let Some(bits) = prefix("bit") {
        Ok(Amount::Bytes(bits / &8.into()))
    } else if prefix("b").is_some() && unit.ends_with('b') && unit != lower {
        Err(BITS_OR_BYTES)
    } else {
        prefix("b").or_else(|| prefix("byte")).map(Amount::Bytes).ok_or(NO_SUCH_UNIT)
    }
}

fn scale(prefix: &str) -> Option<u64> {
    const DECIMAL: [&str; 6] = ["", "k", "m", "g", "t", "p"];
    const BINARY: [&str; 6] = ["", "ki", "mi", "gi", "ti", "pi"];
    let power =
        |names: [&str; 6]| names.iter().position(|name| *name == prefix).map(|at| at as u32);
    let decimal = power(DECIMAL).map(|power| 1000_u64.pow(power));
    decimal.or(power(BINARY).map(|power| 1024_u64.pow(power)))
}

pub fn seconds_in(unit: &str) -> Result<Exact, Problem> {
    if unit.trim() == "M" {
        return Err("M may mean minutes or months, so write m or d");
    }
    Ok(match &*unit.trim().to_ascii_lowercase() {
        "us" | "µs" | "μs" | "microsecond" | "microseconds" => Exact::power_of_ten(-6),
        "ms" | "msec" | "millisecond" | "milliseconds" => Exact::power_of_ten(-3),
        "s" | "sec" | "secs" | "second" | "seconds" => 1.into(),
        "m" | "min" | "mins" | "minute" | "minutes" => 60.into(),
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.into(),
        "d" | "day" | "days" => 86_400.into(),
        "w" | "week" | "weeks" => 604_800.into(),
        _ => return Err(NO_SUCH_UNIT),
    })
}
