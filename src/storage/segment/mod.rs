//! Segments: what is known about each, and how its batches are read back and checked.
//!
//! A segment's files are exactly Kafka's. [`Segment`] holds what those files cannot say about
//! themselves, such as how long they should be. The checkpoint stores it.

mod active;
mod metadata;
pub mod salvage;
pub mod scanner;
pub mod window;

pub use self::active::{ActiveSegment, Boundary, IndexEntries, MAX_ABORTED_BYTES, RollReason};
pub use self::metadata::{Digests, IndexKind, Segment};
pub use super::stored::Digest;
