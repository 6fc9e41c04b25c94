//! The partition that a pass works on, with the parts of the store that it needs.

use std::ops::{Deref, DerefMut, Range};
use std::rc::Rc;
use std::sync::Arc;

use crate::base::Offset;
use crate::base::config::LogConfig;
use crate::base::worker::Worker;
use crate::kafka::format::names;
use crate::storage::checkpoint::Checkpointer;
use crate::storage::maintenance::file_deleter::FileDeleter;
use crate::storage::partition::{Files, Partition, PartitionTable};
use crate::storage::read::Indexes;
use crate::storage::segment::Segment;
use crate::storage::{StorageError, StoreEnv};

/// The most that compaction reads or writes in one call. It is small, so that a commit never queues
/// for long behind one.
pub const IO_BYTES: usize = 128 << 10;

/// The parts of the store that a pass works with.
pub struct PassContext {
    pub env: Rc<StoreEnv>,
    pub partitions: Rc<PartitionTable>,
    pub files: Rc<Files>,
    pub indexes: Rc<Indexes>,
    pub checkpointer: Rc<Checkpointer>,
    pub deleter: Rc<FileDeleter>,
}

pub enum PassError {
    Log(StorageError),
    /// A temporary file has failed. That says nothing of the log, and a pass can do without one.
    Spill(StorageError),
}

impl From<StorageError> for PassError {
    fn from(error: StorageError) -> Self {
        Self::Log(error)
    }
}

pub struct Target<'a> {
    pub context: &'a PassContext,
    pub partition: &'a Rc<Partition>,
    /// The topic's settings when the pass began.
    pub config: Arc<LogConfig>,
}

impl<'a> Target<'a> {
    pub fn new(context: &'a PassContext, partition: &'a Rc<Partition>) -> Self {
        Self { context, partition, config: partition.log().config().clone() }
    }

    /// Fails if the pass must end. The operator may have changed a setting to stop it.
    pub fn check_not_stopped(&self) -> Result<(), StorageError> {
        self.partition.state().check_not_failed()?;
        let log = self.partition.log();
        let is_stopped = !log.config().compact
            || log.config().min_compaction_lag_ms > self.config.min_compaction_lag_ms
            || self.context.partitions.is_closing();
        if is_stopped { Err(StorageError::Closed) } else { Ok(()) }
    }

    /// The first closed segment that has offsets in `range`. Retention may have taken earlier ones.
    pub fn segment_in(&self, range: Range<Offset>) -> Option<Segment> {
        let log = self.partition.log();
        let segment = log.segment_of(range.start.max(log.start));
        let is_closed = segment.base < log.active().base;
        (is_closed && !range.is_empty() && segment.base < range.end).then_some(*segment)
    }

    /// The error for a batch of `segment` whose records cannot be decoded.
    pub fn unreadable(&self, segment: &Segment) -> StorageError {
        StorageError::Inconsistent {
            path: self.context.env.volume.path(&self.partition.path(segment.base, names::LOG)),
            what: "has a batch whose records cannot be decoded; `sapwood repair` names it",
        }
    }

    pub fn lend<T: Send + 'static>(&self, state: T) -> Lent<T> {
        Lent { worker: self.context.env.worker.clone(), state: Some(Box::new(state)) }
    }
}

/// State that goes to the worker thread for each job, and comes back with the result.
pub struct Lent<T> {
    worker: Worker,
    /// `None` only while the worker has it.
    state: Option<Box<T>>,
}

const IS_BACK: &str = "each job gives the state back";

impl<T: Send + 'static> Lent<T> {
    pub async fn run<R: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> R {
        let mut state = self.state.take().expect(IS_BACK);
        let (result, state) = self.worker.execute(move || (job(&mut state), state)).await;
        self.state = Some(state);
        result
    }

    /// Runs a last job, which takes the state. What it drops is freed on the worker too.
    pub async fn finish<R: Send + 'static>(self, job: impl FnOnce(T) -> R + Send + 'static) -> R {
        let state = self.state.expect(IS_BACK);
        self.worker.execute(move || job(*state)).await
    }
}

impl<T> Deref for Lent<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.state.as_ref().expect(IS_BACK)
    }
}

impl<T> DerefMut for Lent<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.state.as_mut().expect(IS_BACK)
    }
}
