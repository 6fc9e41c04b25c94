//! Checking the batches of one of our own segments, in the original or in a backup.

use bytes::Bytes;

use super::copy::{CopyTarget, walk};
use crate::base::{Offset, Position};
use crate::disk::File;
use crate::kafka::format::batch::Header;
use crate::kafka::format::epochs::Epochs;
use crate::kafka::format::index::{self, UNLISTED_GAPS};
use crate::kafka::format::walker::{Flaw, Walker};
use crate::storage::StorageError;
use crate::storage::offline::repair::Progress;
use crate::storage::segment::Segment;

/// What is needed to check the offset and the leader epoch of each batch, which its CRC does not cover.
pub struct SegmentCheck<'a> {
    pub base: Offset,
    pub epochs: &'a Epochs,
    /// The contents of the segment's `.gaps` file.
    pub gaps: Bytes,
    pub progress: &'a dyn Progress,
}

impl SegmentCheck<'_> {
    /// Checks the batches that the segment has gained between two of its states, and writes them to
    /// `twin`.
    pub async fn between(
        &self,
        file: &File,
        before: &Segment,
        after: &Segment,
        twin: Option<&CopyTarget>,
    ) -> Result<(), StorageError> {
        let mut walker = Walker::new(before.size.into(), before.next..after.next);
        let (mut position, mut next) = (before.size, before.next);
        let mut first_fault = None;
        let check = |header: &Header, _: &[u8]| {
            if first_fault.is_none() {
                first_fault = self.fault(header, position, next).map(|it| (position.into(), it));
            }
            (position, next) = (position + header.size(), header.last_offset().next());
        };
        let flaw =
            walk((file, after.size.into()), twin, (&mut walker, self.progress), check).await?;
        match first_fault.or(flaw.map(|flaw| (walker.position, flaw.text()))) {
            Some((position, what)) => {
                Err(StorageError::Damaged { path: file.path().into(), position, what })
            }
            None => Ok(()),
        }
    }

    /// `next` is the offset after the batch before this one.
    fn fault(&self, header: &Header, position: Position, next: Offset) -> Option<&'static str> {
        let expected = || index::after_gap(&self.gaps, self.base, position).unwrap_or(next);
        if self.gaps != UNLISTED_GAPS && header.base_offset != expected() {
            Some(Flaw::Offset.text())
        } else if header.leader_epoch != self.epochs.at(header.base_offset) {
            Some("a batch has the wrong leader epoch")
        } else {
            None
        }
    }
}
