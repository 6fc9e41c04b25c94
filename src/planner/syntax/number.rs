//! Reads decimal numbers without rounding.

use super::{Problem, TOO_LARGE};
use crate::planner::exact::Exact;

/// The limits on digits and exponent keep the arithmetic quick, and every result within the range
/// of an `f64`.
const MAX_DIGITS: usize = 36;
const MAX_EXPONENT: i32 = 18;

/// Returns the number that `text` starts with, and the text that follows it.
pub fn leading_number(text: &str) -> Result<(Exact, &str), Problem> {
    let text = text.trim();
    if text.starts_with(['-', '−']) {
        return Err("it is negative");
    }
    let text = text.strip_prefix('+').unwrap_or(text);
    let (written, rest) = split_where(text, |c| c.is_ascii_digit() || matches!(c, '.' | ',' | '_'));
    let (whole, fraction) = written.split_once('.').unwrap_or((written, ""));
    if fraction.contains(',') || !commas_group_thousands(whole) {
        return Err("its comma may be a decimal point, so write a full stop or leave it out");
    }
    let digits = [whole, fraction].concat().replace([',', '_'], "");
    if digits.len() > MAX_DIGITS {
        return Err("it has too many digits");
    }
    let digits = Exact::ratio(digits.parse().map_err(|_| "it is not a number")?, 1);
    let (exponent, rest) = exponent(rest)?;
    let number = digits * &Exact::power_of_ten(exponent - fraction.replace('_', "").len() as i32);
    let is_too_large = number > Exact::power_of_ten(MAX_EXPONENT);
    if is_too_large { Err(TOO_LARGE) } else { Ok((number, rest.trim_start())) }
}

/// Whether every comma can only be a thousands separator, as in `1,000` but not `1,5` or `0,500`.
fn commas_group_thousands(whole: &str) -> bool {
    let Some((first, rest)) = whole.split_once(',') else { return true };
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && rest.split(',').all(|group| group.len() == 3)
}

/// Reads a leading `e6` or `E-3`, and returns it with the rest of the text. It is 0 if there is
/// none.
fn exponent(text: &str) -> Result<(i32, &str), Problem> {
    let Some(signed) = text.strip_prefix(['e', 'E']) else { return Ok((0, text)) };
    let unsigned = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    match split_where(unsigned, |c| c.is_ascii_digit()) {
        ("", _) => Ok((0, text)),
        (_, rest) => match signed[..signed.len() - rest.len()].parse::<i32>() {
            Ok(exponent) if (-MAX_EXPONENT..=MAX_EXPONENT).contains(&exponent) => {
                Ok((exponent, rest))
            }
            _ if signed.starts_with('-') => Err("it is too small"),
            _ => Err(TOO_LARGE),
        },
    }
}

/// Splits `text` before its first character for which `belongs` is false.
pub fn split_where(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}
