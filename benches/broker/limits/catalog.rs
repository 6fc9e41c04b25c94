//! One change among many topics or ACLs.

use super::case::Case;

pub const CASES: &[Case] = &[];
