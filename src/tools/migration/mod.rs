//! `sapwood import` and `sapwood export`: moving in from a stopped Kafka node, and out to one.
//!
//! This module reads Kafka's metadata, translates it, and decides whether a move is safe. The logs
//! themselves are copied by [`transfer`](crate::storage::offline::transfer).

mod checkpoint_file;
mod completeness;
mod error;
mod export;
mod export_settings;
mod hanging_transactions;
mod image;
mod import;
mod import_settings;
mod node;
mod security;
mod topic_description;
mod topics;

pub use error::MigrationError;
pub use export::{TopicsToCreate, export, topics_to_create};
#[cfg(any(test, fuzzing))]
pub use image::MetadataImage;
pub use import::{Import, ImportSummary};
pub use topics::MovedPartition;
