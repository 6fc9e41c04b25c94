//! Which of a partition's segments are being sent to slow clients, and so may be read again.
//! Compaction keeps the files that it replaces for a while only if they are listed here.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::base::Offset;

/// A segment's base offset, and the log's generation when it was read.
pub type SegmentVersion = (Offset, u64);

/// Connections on any shard use it, but only for clients that have already been slow.
#[derive(Debug, Default)]
pub struct SlowReads(Mutex<BTreeMap<SegmentVersion, Readers>>);

#[derive(Debug, Default)]
struct Readers {
    count: usize,
    is_replaced: bool,
}

impl SlowReads {
    pub fn begin(&self, segment: SegmentVersion) {
        self.segments().entry(segment).or_default().count += 1;
    }

    pub fn end(&self, segment: SegmentVersion) {
        let mut segments = self.segments();
        let readers = segments.get_mut(&segment).expect("a slow read ends only once");
        readers.count -= 1;
        if readers.count == 0 {
            segments.remove(&segment);
        }
    }

    /// Notes that compaction is replacing the segment at `base`. Says whether it is being read.
    pub fn replace(&self, base: Offset) -> bool {
        let mut is_being_read = false;
        for (_, readers) in self.segments().range_mut((base, 0)..=(base, u64::MAX)) {
            readers.is_replaced = true;
            is_being_read = true;
        }
        is_being_read
    }

    pub fn is_replaced(&self, segment: SegmentVersion) -> bool {
        self.segments().get(&segment).is_some_and(|readers| readers.is_replaced)
    }

    fn segments(&self) -> MutexGuard<'_, BTreeMap<SegmentVersion, Readers>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
