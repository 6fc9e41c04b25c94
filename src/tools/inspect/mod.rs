//! Reads a partition's files, ours or Kafka's, for `sapwood inspect`.
//!
//! Nothing here writes or locks, so a broker may append, trim, swap and delete meanwhile. Files are
//! streamed, and memory is bounded by the largest batch.

mod error;
mod index;
mod log;
mod lookup;
mod segment;
mod summary;
mod target;
mod window;

pub use error::InspectError;
pub use index::{Entry, IndexReader};
pub use log::{LogReader, StoredBatch, control_type};
pub use lookup::{Query, Trace, look_up};
pub use segment::{Kind, Segment};
pub use summary::Summary;
pub use target::Target;
