//! As many connections as there are descriptors.

use super::case::Case;

pub const CASES: &[Case] = &[];
