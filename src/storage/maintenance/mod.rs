//! Work that removes records in the background: retention, compaction and the deletion of topics.

pub mod compaction;
pub mod deletion;
pub mod file_deleter;
pub mod retention;
