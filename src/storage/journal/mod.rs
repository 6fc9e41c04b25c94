//! A shard's journal, in which one synchronous write makes small appends to many partitions durable.
//!
//! Syncing each partition's own file would cost a sync for each partition. The journal instead takes
//! a copy of all their new batches in one *frame*. The segment files are written later, in large
//! pieces. Once a checkpoint has synced them, the frames are no longer needed and their files are
//! used again. The journal is read only after a crash.
//!
//! For example, three partitions each take a batch of 1,000 bytes:
//!
//! 1. Frame 7 gets three entries of 32 + 1,000 bytes. With 48 bytes of header and checksum that is
//!    3,144, padded to one block of 4,096. One write makes all three durable.
//! 2. Frames 8 and 9 start while 7 is in flight, so each says `durable_below = 7`. Frame 10 starts
//!    when 7 has completed, and says 8.
//! 3. The power fails, and recovery finds 7, 9 and 10 intact but not 8. No frame says that 8 was
//!    complete, so it was torn and never acknowledged. Recovery replays 7, and stops.
//! 4. Had it found 8, 9 and 10 but not 7, frame 10 would prove that 7 had been acknowledged. That is
//!    damage, a *hole*, and the partitions that may have lost records by it are not served.
//!
//! | File | Job |
//! |---|---|
//! | `frame`, `confirmation` | The bytes of a frame |
//! | `writer`, `pool` | Writing frames; making, recycling and wiping the files |
//! | `reader`, `blocks`, `findings` | Reading after a crash, and judging what is missing |

mod blocks;
mod confirmation;
mod findings;
mod frame;
mod pool;
mod reader;
mod writer;

pub use self::blocks::BadBlocks;
pub use self::confirmation::{Confirmation, Confirmed};
pub use self::findings::{JournalFindings, JournalItem};
#[cfg(any(test, fuzzing))]
pub use self::frame::sealed_frame;
pub use self::frame::{DATE_EVERY_MS, ENTRY_HEADER_BYTES, Entry, FrameBuilder, JournalPosition};
pub use self::pool::{MAX_ENTRY_BYTES, Room};
pub use self::reader::{JournalFiles, JournalReader, check_length};
pub use self::writer::Journal;
