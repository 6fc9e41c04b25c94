//! Kafka's bytes on disk: record batches, index entries and file names. Nothing here does I/O.

pub mod batch;
pub mod check;
pub mod compression;
pub mod draft;
pub mod epochs;
pub mod index;
pub mod names;
pub mod producer_snapshot;
pub mod readability;
pub mod record;
pub mod trailer;
pub mod transaction;
pub mod validate;
pub mod walker;
