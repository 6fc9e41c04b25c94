//! Large batches and small ones, under every codec.

use super::case::Case;

pub const CASES: &[Case] = &[];
