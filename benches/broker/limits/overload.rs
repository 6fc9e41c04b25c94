//! Slow clients, and more of them than memory holds.

use super::case::Case;

pub const CASES: &[Case] = &[];
