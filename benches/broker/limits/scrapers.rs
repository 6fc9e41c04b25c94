//! Many series, and many scrapers.

use super::case::Case;

pub const CASES: &[Case] = &[];
