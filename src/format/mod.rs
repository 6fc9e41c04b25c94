//! Kafka's bytes on disk: record batches, index entries and file names. Nothing here does I/O.

pub mod batch;
pub mod compression;
mod ids;
pub mod index;
pub mod names;
pub mod record;
pub mod transaction;
pub mod validate;

pub use ids::{Offset, Position, Timestamp, Uuid};
