//! The handlers of the requests of transactions, and the verification of transactional batches.

mod admin;
mod describe_producers;
mod producers;
mod verification;
mod verified;

pub use self::describe_producers::describe_producers;
pub use self::verification::{TransactionalBatch, WriteRequest, verify_batches};
pub use self::verified::VerifiedPartitions;
pub use self::{admin::*, producers::*};
