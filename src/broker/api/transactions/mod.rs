//! The requests of transactions. Each goes to the coordinator of its transactional id.

mod admission;
pub mod producers;
pub mod tools;

pub use self::admission::{Admitted, Write, Writer, admit_writes};
