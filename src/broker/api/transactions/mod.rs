//! The requests of transactions. Each goes to the coordinator of its transactional id.

mod admission;
mod producers;
mod tools;

pub use self::admission::{Admitted, Write, Writer, admit_writes};
pub use self::{producers::*, tools::*};
