//! What each case of this part is given.

use std::path::Path;

use crate::Result;

/// A case's name, and the function that runs it and prints its figures.
pub type Case = (&'static str, fn(&Setup<'_>) -> Result<()>);

pub struct Setup<'a> {
    /// The directory under which daemons keep their data.
    pub scratch: &'a Path,
    /// Whether the case is cut down to a check that it works.
    pub is_quick: bool,
}

impl Setup<'_> {
    /// `full`, or a hundredth of it in a quick run.
    pub fn size(&self, full: usize) -> usize {
        if self.is_quick { full.div_ceil(100) } else { full }
    }
}
