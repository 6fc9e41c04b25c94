//! Each family of requests, at the usual size and at ten times it.

use super::case::Case;

pub const CASES: &[Case] = &[];
