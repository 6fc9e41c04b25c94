//! Compaction, which keeps only the last record of each key.
//!
//! A pass has two steps. The *survey* reads the log once, and finds the offsets of the records that
//! later ones supersede. The *rewrite* then replaces the segments that change, oldest first.
//!
//! Keys of up to 4 MiB are compared whole, and of longer ones only the rest is hashed. When keys fill
//! their memory, the survey *spills* them: it sorts them, writes them to a temporary file as a *run*,
//! and goes on. Merging the runs brings equal keys together. So a pass costs about the same for each
//! byte of the log, however many keys there are.
//!
//! | File | Job |
//! |---|---|
//! | `compactor.rs`, `schedule.rs` | Which partition gets a pass, and when |
//! | `pass.rs` | The two steps in order, and what to do if there is no room to spill |
//! | `survey.rs`, `resolver.rs` | The first step: its I/O, and its decisions |
//! | `keys.rs`, `key_filter.rs` | Keys in memory |
//! | `runs.rs`, `spill.rs` | Sorted runs: their format and their merging, and their file |
//! | `superseded.rs`, `findings.rs` | What the survey hands to the rewrite |
//! | `rewrite.rs`, `filter.rs`, `merging.rs` | The second step: its I/O, the records that stay, and the segments that join |
//! | `output.rs`, `swap.rs`, `emptied.rs` | The new segments, and putting them in place |
//! | `target.rs`, `chunk.rs`, `memory.rs` | What both steps use |
//!
//! The shard does only the I/O. All work on records is done by its worker thread.

mod chunk;
mod compactor;
mod emptied;
mod filter;
mod findings;
mod key_filter;
mod keys;
mod memory;
mod merging;
mod output;
mod pass;
mod resolver;
mod rewrite;
mod runs;
mod schedule;
mod spill;
mod superseded;
mod survey;
mod swap;
mod target;

pub use self::compactor::Compactor;
pub use self::target::PassContext;
