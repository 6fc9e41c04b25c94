//! Kafka's bytes on disk: record batches, index entries and file names. Nothing here does I/O.

pub mod batch;
pub mod check;
pub mod codecs;
pub mod compression;
pub mod draft;
pub mod epochs;
mod head;
pub mod index;
mod lanes;
pub mod names;
pub mod producer_snapshot;
pub mod readability;
pub mod reader;
pub mod record;
pub mod rewrite;
#[cfg(test)]
mod tests;
pub mod trailer;
pub mod transaction;
pub mod validate;
pub mod walker;
