//! Many idempotent producers and open transactions.

use super::case::Case;

pub const CASES: &[Case] = &[];
