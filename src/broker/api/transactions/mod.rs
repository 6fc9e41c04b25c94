//! The handlers of the requests of transactions, and the verification of transactional batches.

mod admin;
mod producers;
mod verification;

pub use self::verification::{
    TransactionalBatch, VerifiedPartitions, WriteRequest, verify_batches,
};
pub use self::{admin::*, producers::*};
