//! The handlers of the requests of transactions, and the verification of transactional batches.

mod admin;
mod producers;
mod verification;
mod verified;

pub use self::verification::{TransactionalBatch, WriteRequest, verify_batches};
pub use self::verified::VerifiedPartitions;
pub use self::{admin::*, producers::*};
