//! The handlers of the requests of transactions, and the verification of transactional batches.

mod admin;
mod producers;
mod verification;

pub use self::verification::{Admitted, Write, Writer, admit_writes};
pub use self::{admin::*, producers::*};
