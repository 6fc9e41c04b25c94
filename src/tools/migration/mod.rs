//! Moving in from a stopped Kafka node, and out to one. The logs themselves are storage's work.

mod checkpoint_file;
mod completeness;
mod described;
mod error;
mod export;
mod export_settings;
mod hanging;
mod image;
mod import;
mod node;
mod policy;
mod settings;
mod topics;

pub use error::MigrationError;
pub use export::{TopicsToCreate, export, topics_to_create};
#[cfg(any(test, fuzzing))]
pub use image::Image;
pub use import::Import;

use crate::base::Offset;

/// One that has been moved.
pub struct Moved {
    pub topic: String,
    pub partition: i32,
    pub offsets: std::ops::Range<Offset>,
    pub bytes: u64,
    /// Of those, the ones that were not copied.
    pub linked_bytes: u64,
}

/// For a message: the first few, and how many more there are.
fn some_of(names: &[String]) -> String {
    const SHOWN: usize = 20;
    let shown = names[..names.len().min(SHOWN)].join(", ").escape_debug().to_string();
    match names.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
