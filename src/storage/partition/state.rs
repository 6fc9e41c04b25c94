//! What a partition may do at the moment, and the changes of that. Nothing here does I/O.
//!
//! ```text
//! Uncreated ──► Recording ──► Ready ──► Rolling ─┐       any of these ──► Failed ──► Offline
//!                ▲     ▲        │                │       any of these ─────────────► Offline
//!                │     └────────│────────────────┘
//! Unchecked ──► Resting ◄───────┘
//! ```
//!
//! Only a restart leads out of `Failed` or `Offline`, so they ignore the other transitions. Work
//! that was in flight when the partition failed may still report those.

use tokio::sync::{mpsc, oneshot};

use crate::base::PartitionId;
use crate::storage::StorageError;
use crate::storage::segment::RollReason;

/// Asks that a partition's files be compared with the checkpoint now, and not in their turn.
pub struct CheckRequest {
    pub partition: PartitionId,
    pub answer: oneshot::Sender<Result<(), StorageError>>,
}

/// A `stall` is the error with which appended bytes could not be written, for want of space or
/// file descriptors. New appends are refused until a retry of the write succeeds. Errors are
/// boxed, since every partition has a state and few have an error.
#[derive(Clone)]
pub enum State {
    /// The partition's directory has not been made yet. Appends wait.
    Uncreated,
    /// The last run left the partition at rest, and its files have not been compared with the
    /// checkpoint yet. Whatever would touch them waits for that, and asks for it on this channel.
    Unchecked(mpsc::UnboundedSender<CheckRequest>),
    /// The checkpoint says that nothing follows the log's end, so recovery would not look there.
    /// Appends wait until that has been taken back. Reads go on.
    Resting,
    /// The active segment is new or has been at rest, and the checkpoint record that opens it is
    /// not durable yet. Appends wait, since recovery would not look for them in that segment.
    Recording,
    /// The partition takes appends.
    Ready { stall: Option<Box<StorageError>> },
    /// The active segment must be closed, and appends wait for the next one. The reason is unknown
    /// for a roll that a crash interrupted.
    Rolling { reason: Option<RollReason>, stall: Option<Box<StorageError>> },
    /// A write or a sync has failed. The kernel may have dropped the data, and a retry could still
    /// succeed, so only recovery can tell what the device holds. Reads go on.
    Failed { cause: Box<StorageError>, has_files: bool },
    /// Nothing can be read either: recovery or a swap has failed, or the topic is deleted.
    Offline { cause: Box<StorageError>, has_files: bool },
}

impl State {
    pub const READY: Self = Self::Ready { stall: None };

    /// Whether the partition has made its directory. If not, one of that name is someone else's.
    pub fn has_files(&self) -> bool {
        match self {
            Self::Uncreated => false,
            Self::Failed { has_files, .. } | Self::Offline { has_files, .. } => *has_files,
            _ => true,
        }
    }

    /// Whether appends wait for a segment to be created, rolled or opened.
    pub fn needs_segment(&self) -> bool {
        !matches!(self, Self::Ready { .. } | Self::Failed { .. } | Self::Offline { .. })
    }

    pub fn is_unchecked(&self) -> bool {
        matches!(self, Self::Unchecked(_))
    }

    pub fn is_at_rest(&self) -> bool {
        matches!(self, Self::Unchecked(_) | Self::Resting)
    }

    pub fn stall(&self) -> Option<&StorageError> {
        let (Self::Ready { stall } | Self::Rolling { stall, .. }) = self else { return None };
        stall.as_deref()
    }

    pub fn is_removed(&self) -> bool {
        matches!(self, Self::Offline { cause, .. } if matches!(**cause, StorageError::Removed))
    }

    /// Fails if the partition refuses appends.
    pub fn check_appendable(&self) -> Result<(), StorageError> {
        self.stall().cloned().map_or_else(|| self.check_not_failed(), Err)
    }

    /// Fails if the partition's files must be left as they are.
    pub fn check_not_failed(&self) -> Result<(), StorageError> {
        match self {
            Self::Failed { cause, .. } | Self::Offline { cause, .. } => Err((**cause).clone()),
            _ => Ok(()),
        }
    }

    /// Fails if the partition refuses reads.
    pub fn check_online(&self) -> Result<(), StorageError> {
        match self {
            Self::Offline { cause, .. } => Err((**cause).clone()),
            _ => Ok(()),
        }
    }

    /// Starts a roll, unless one is under way or there is no open segment to close.
    pub fn begin_roll(&mut self, reason: Option<RollReason>) {
        if let Self::Ready { stall } = self {
            *self = Self::Rolling { reason, stall: stall.take() };
        }
    }

    pub fn segment_created(&mut self) {
        match self {
            Self::Uncreated | Self::Rolling { stall: None, .. } => *self = Self::Recording,
            Self::Failed { has_files, .. } | Self::Offline { has_files, .. } => *has_files = true,
            _ => unreachable!("a segment was created before the last one was complete"),
        }
    }

    pub fn segment_recorded(&mut self) {
        match self {
            Self::Recording => *self = Self::READY,
            Self::Failed { .. } | Self::Offline { .. } => {}
            _ => unreachable!("a segment was recorded that had not been created"),
        }
    }

    pub fn files_checked(&mut self) {
        if self.is_unchecked() {
            *self = Self::Resting;
        }
    }

    pub(super) fn come_to_rest(&mut self) {
        assert!(matches!(self, Self::Ready { stall: None }), "a busy partition came to rest");
        *self = Self::Resting;
    }

    pub(super) fn begin_waking(&mut self) {
        assert!(matches!(self, Self::Resting), "a partition woke that was not resting");
        *self = Self::Recording;
    }

    /// Begins a stall, or with `None` ends it. Only a segment that takes appends can stall.
    pub(super) fn set_stall(&mut self, cause: Option<StorageError>) {
        if let Self::Ready { stall } | Self::Rolling { stall, .. } = self {
            *stall = cause.map(Box::new);
        }
    }
}
