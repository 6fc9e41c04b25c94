//! Compacting more keys than memory holds.

use super::case::Case;

pub const CASES: &[Case] = &[];
