//! Asks the user before a step that cannot be taken back.

use std::io;

use super::{Failure, Result};

/// Asks on stderr, and reads the answer from stdin. Anything but a yes is a no.
pub fn is_confirmed(question: &str) -> Result<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(Failure::new)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
