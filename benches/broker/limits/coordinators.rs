//! Many transactional ids, committed offsets and patterns.

use super::case::Case;

pub const CASES: &[Case] = &[];
