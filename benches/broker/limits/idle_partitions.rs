//! Many partitions that are hardly used.

use super::case::Case;

pub const CASES: &[Case] = &[];
