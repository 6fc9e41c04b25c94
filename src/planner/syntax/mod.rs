//! Parses numbers, sizes, rates and durations as people type them. Text that could mean two things
//! is refused.

mod number;
#[cfg(test)]
mod tests;
mod units;

use std::time::Duration;

use self::number::{leading_number, split_where};
use self::units::{Amount, amount, seconds_in};
use super::exact::Exact;

/// Why some text could not be read as a rate, size, duration or number. Its message shows a valid
/// example.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}; expected {expected}")]
pub struct ParseError {
    problem: Problem,
    expected: &'static str,
}

/// What is wrong with the text, as the first half of a `ParseError`'s message.
type Problem = &'static str;

const NO_SUCH_UNIT: Problem = "its unit is unknown";
const TOO_LARGE: Problem = "it is too large";
const ZERO: Problem = "it is zero";

/// A rate as it was typed: bytes or records per second.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flow {
    Bytes(Exact),
    Records(Exact),
}

impl Flow {
    /// The rate in bytes per second, for records of this size.
    pub fn bytes(&self, record_bytes: &Exact) -> Exact {
        match self {
            Self::Bytes(bytes) => bytes.clone(),
            Self::Records(records) => records * record_bytes,
        }
    }
}

/// Parses a rate above zero, in bytes or records. A bare number is MB/s.
pub fn flow(text: &str) -> Result<Flow, ParseError> {
    expecting("a rate such as 2MB/s, 500kB/s or 400rec/s", || read_flow(text))
}

/// Parses a rate like [`flow`], but refuses one in records.
pub fn byte_rate(text: &str) -> Result<Exact, ParseError> {
    expecting("a rate such as 2MB/s or 500kB/s", || match read_flow(text)? {
        Flow::Bytes(bytes) => Ok(bytes),
        Flow::Records(_) => Err("it counts records, whose size is not known"),
    })
}

/// Parses a size above zero. A bare number is bytes.
pub fn size(text: &str) -> Result<Exact, ParseError> {
    expecting("a size such as 5kB or 500B", || read_size(text))
}

/// Parses a duration such as `1h30m`. A day is 24 hours, and only zero needs no unit.
pub fn duration(text: &str) -> Result<Duration, ParseError> {
    expecting(A_DURATION, || read_duration(text))
}

pub fn nonzero_duration(text: &str) -> Result<Duration, ParseError> {
    expecting(A_DURATION, || Some(read_duration(text)?).filter(|time| !time.is_zero()).ok_or(ZERO))
}

pub fn multiplier(text: &str) -> Result<Exact, ParseError> {
    expecting("a number of 1 or more, such as 5", || match leading_number(text)? {
        (number, _) if number < 1.into() => Err("it is below 1"),
        (number, "" | "x" | "×") => Ok(number),
        _ => Err("it takes no unit"),
    })
}

/// Parses a share above 0 and at most 1.
pub fn share(text: &str) -> Result<Exact, ParseError> {
    expecting("a share such as 0.8 or 80%", || {
        let share = read_share(above_zero(text)?)?;
        if share > 1.into() { Err("it is above 1") } else { Ok(share) }
    })
}

/// Parses the share of a disk to leave free, which may be 0.
pub fn headroom(text: &str) -> Result<f64, ParseError> {
    expecting("a share such as 0.15 or 15%", || {
        let share = read_share(leading_number(text)?)?.approximate();
        if share < 1.0 { Ok(share) } else { Err("it leaves no room for records") }
    })
}

/// Parses how long records are kept. It is `None` if that is for ever.
pub fn time_limit(text: &str) -> Result<Option<Duration>, ParseError> {
    let expected = "a duration such as 12h or 7d, or unlimited";
    (!is_unlimited(text)).then(|| expecting(expected, || read_duration(text))).transpose()
}

/// Parses how many bytes are kept. It is `None` if there is no limit.
pub fn size_limit(text: &str) -> Result<Option<Exact>, ParseError> {
    let expected = "a size such as 10GB or 500MiB, or unlimited";
    (!is_unlimited(text)).then(|| expecting(expected, || read_size(text))).transpose()
}

/// Parses the size of a segment, whose positions Kafka counts in an `i32`.
pub fn segment_size(text: &str) -> Result<usize, ParseError> {
    expecting("a size under 2GiB, such as 1GiB or 100MB", || {
        Ok(i32::try_from(read_size(text)?.ceil()).map_err(|_| TOO_LARGE)? as usize)
    })
}

/// Parses a whole number from 1 to `i32::MAX`, the most partitions that Kafka can number.
pub fn count(text: &str) -> Result<u32, ParseError> {
    expecting("a whole number such as 12", || match above_zero(text)? {
        (number, "") if number > (i32::MAX as u64).into() => Err(TOO_LARGE),
        (number, "") => number.whole().map(|count| count as u32).ok_or("it is not whole"),
        _ => Err("it takes no unit"),
    })
}

const A_DURATION: &str = "a duration such as 50ms, 1h30m or 4d";

fn expecting<T>(
    expected: &'static str,
    read: impl FnOnce() -> Result<T, Problem>,
) -> Result<T, ParseError> {
    read().map_err(|problem| ParseError { problem, expected })
}

fn above_zero(text: &str) -> Result<(Exact, &str), Problem> {
    Some(leading_number(text)?).filter(|(number, _)| !number.is_zero()).ok_or(ZERO)
}

/// Kafka's settings say -1 for this.
fn is_unlimited(text: &str) -> bool {
    ["unlimited", "forever", "-1"].iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
}

fn read_share((number, unit): (Exact, &str)) -> Result<Exact, Problem> {
    match unit {
        "" => Ok(number),
        "%" => Ok(number / &100.into()),
        _ => Err(NO_SUCH_UNIT),
    }
}

fn read_size(text: &str) -> Result<Exact, Problem> {
    match above_zero(text)? {
        (bytes, "") => Ok(bytes),
        (count, unit) => match amount(unit)? {
            Amount::Bytes(each) => Ok(count * &each),
            Amount::Records(_) => Err(NO_SUCH_UNIT),
        },
    }
}

fn read_flow(text: &str) -> Result<Flow, Problem> {
    let (count, unit) = above_zero(text)?;
    let unit = if unit.is_empty() { "MB/s" } else { unit };
    let lower = unit.to_ascii_lowercase();
    let split_at = |word: &str| lower.find(word).map(|at| (&unit[..at], &unit[at + word.len()..]));
    let per_second = || Some((&unit[..lower.strip_suffix("ps")?.len()], "s"));
    let Some((what, time)) = split_at("/").or_else(|| split_at(" per ")).or_else(per_second) else {
        return amount(unit).and(Err("it does not say in what time"));
    };
    if lower.ends_with("bps") && !unit.ends_with("Bps") {
        return Err(units::BITS_OR_BYTES);
    }
    Ok(match amount(what)? {
        Amount::Bytes(each) => Flow::Bytes(count * &each / &seconds_in(time)?),
        Amount::Records(each) => Flow::Records(count * &each / &seconds_in(time)?),
    })
}

fn read_duration(mut text: &str) -> Result<Duration, Problem> {
    let mut total = Exact::from(0);
    let mut last_unit = None;
    loop {
        let (count, rest) = leading_number(text)?;
        let (unit, rest) = split_where(rest, char::is_alphabetic);
        let unit = match unit {
            "" if count.is_zero() && rest.is_empty() => break,
            "" => return Err("a number has no unit"),
            unit => seconds_in(unit)?,
        };
        if last_unit.as_ref().is_some_and(|last| unit >= *last) {
            return Err("its units are not in falling order");
        }
        total = total + &(count * &unit);
        last_unit = Some(unit);
        text = rest.strip_prefix(", ").unwrap_or(rest);
        if text.is_empty() {
            break;
        }
    }
    let nanos = total * &Exact::power_of_ten(9);
    match nanos.ceil() {
        u64::MAX => Err(TOO_LARGE),
        _ => nanos.whole().map(Duration::from_nanos).ok_or("it is finer than a nanosecond"),
    }
}
