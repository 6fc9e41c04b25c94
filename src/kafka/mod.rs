//! Kafka's bytes: [`protocol`] on the wire, and [`format`](mod@format) on disk. Nothing here does I/O.

pub mod format;
pub mod protocol;
pub mod varint;
