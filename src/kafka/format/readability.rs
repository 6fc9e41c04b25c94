//! Tells whether Java's consumer can get past a stored batch. A checksum cannot tell that, since a
//! producer computes it over whatever it sends.

use std::ops::ControlFlow;

use super::batch::{self, Batch};
use super::compression::ReadOptions;
use super::reader::{RecordReader, RecordsError};
use super::rewrite;

pub enum Readability {
    Readable,
    /// Java cannot read it, but its records can be recovered. This readable batch has the same
    /// ones.
    Repackable(Batch),
    /// Its records cannot be decoded.
    Unreadable,
}

/// Checks batch after batch, reusing its memory.
#[derive(Default)]
pub struct ReadabilityCheck(RecordReader);

impl ReadabilityCheck {
    /// Judges a batch that matches its checksum.
    pub fn of(&mut self, batch: &Batch) -> Readability {
        let as_java = ReadOptions { is_strict: true, ..ReadOptions::STORED };
        // A consumer does not open a batch that compaction has emptied.
        if batch.header.record_count == 0 || self.read(batch, as_java).is_ok() {
            return Readability::Readable;
        }
        if self.read(batch, ReadOptions::STORED).is_err() {
            return Readability::Unreadable;
        }
        let repacked = rewrite::reencode(&mut self.0, batch::MAX_BYTES);
        repacked.map_or(Readability::Unreadable, Readability::Repackable)
    }

    fn read(&mut self, batch: &Batch, options: ReadOptions) -> Result<(), RecordsError> {
        self.0.open_with(&batch.header, batch.records.clone(), options)?;
        self.0.for_each_head(|_| ControlFlow::<()>::Continue(())).map(drop)
    }
}
