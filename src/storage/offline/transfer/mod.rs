//! Copying logs: in from Kafka (`import`), to a backup and back (`backup`), and out to Kafka
//! (`export`). Every batch that is copied is checked on its way.
//!
//! An import or a backup is assembled in a [`Staging`] directory, and counts only once it is whole.

mod backup;
mod copy;
mod export;
mod generations;
mod import;
mod kafka_log;
pub mod link_snapshot;
mod segment_copy;
mod staging;
mod unread;

pub use self::backup::copy_logs;
pub use self::copy::{each_partition, read_batches};
pub use self::export::Exporter;
pub use self::generations::{GENERATIONS_DIR, Generation};
pub use self::import::{ImportedLog, Importer, commit_import};
pub use self::kafka_log::KafkaLog;
pub use self::link_snapshot::LinkSnapshot;
pub use self::segment_copy::{BackupSource, CopySummary};
pub use self::staging::{Staging, finish_commit, has_been_served};
