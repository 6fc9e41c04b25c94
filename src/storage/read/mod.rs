//! The read path. Batches come from the partition's tail if they are still there, and otherwise from
//! the segment file, where each is checked before it is served.
//!
//! | File | Job |
//! |---|---|
//! | `time.rs` | Look-ups by time, which remember in `stretches.rs` what the time index cannot tell |
//! | `reread.rs` | Reading a response's bytes again, after they were freed for a slow client |
//! | `reader.rs` | Reads by offset. It chooses between the tail and the disk, and waits for memory |
//! | `sharing.rs` | One copy of a large read, for all who ask for it at the same time |
//! | `cold.rs` | How much to read from a segment file, and how much to read ahead |
//! | `gather.rs` | Which of the batches that have been read go to the consumer |
//! | `memory.rs` | Reserving memory for a read, and evicting caches for it |
//! | `cursors.rs` | Where each consumer of a backlog has stopped, and the bytes that follow |
//! | `indexes.rs` | Searches in the indexes, whose files `index_files.rs` reads by the page |

mod cold;
mod cursors;
mod fetched;
mod gather;
mod index_files;
mod indexes;
mod memory;
mod outline;
mod reader;
mod rebuild;
mod reread;
mod sharing;
mod stretches;
mod throttle;
mod time;

pub use self::fetched::{Backlog, Fetched, Origin, ReadLimit, ReadQuery};
pub use self::indexes::Indexes;
pub use self::reader::Reader;
pub use self::reread::SlowRead;
pub use self::throttle::ReadThrottle;
pub use self::time::TimeSearch;
