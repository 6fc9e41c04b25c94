//! Reading a backlog, and looking records up by time.

use super::case::Case;

pub const CASES: &[Case] = &[];
