//! A request to append batches, and how their outcomes find their way back to it.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::oneshot;

use crate::base::{Offset, PartitionId, Timestamp};
use crate::kafka::format::batch::Batch;
use crate::storage::{AppendError, StorageError};

/// What a producer is told of a batch that is durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    /// The broker's time, on a topic whose timestamps are `LogAppendTime`.
    pub log_append_time: Timestamp,
    pub log_start: Offset,
}

pub type AppendOutcome = Result<Appended, AppendError>;

/// Validated batches for the partitions of one shard. It can be sent there from any other.
pub struct AppendRequest {
    batches: Vec<(PartitionId, Batch)>,
    reply: oneshot::Sender<Vec<AppendOutcome>>,
}

/// The duty to tell one batch's outcome. Dropping it acknowledges nothing.
pub struct AppendCompletion {
    request: Rc<RefCell<PendingRequest>>,
    index: usize,
}

struct PendingRequest {
    outcomes: Vec<AppendOutcome>,
    missing: usize,
    reply: Option<oneshot::Sender<Vec<AppendOutcome>>>,
}

impl AppendRequest {
    /// Gives the request, and a future for the outcomes of its batches, in their order. That is
    /// ready once each batch is either durable or refused.
    pub fn new(
        batches: Vec<(PartitionId, Batch)>,
    ) -> (Self, impl Future<Output = impl Iterator<Item = AppendOutcome>> + Send) {
        let (reply, answer) = oneshot::channel();
        let count = batches.len();
        // There is no answer if the shard stops first.
        let outcomes = async move { answer.await.unwrap_or_else(|_| refusals(count)).into_iter() };
        (Self { batches, reply }, outcomes)
    }

    /// Pairs each batch with its completion. The last of those to complete sends the answer.
    pub(in crate::storage) fn split(
        self,
    ) -> impl Iterator<Item = (PartitionId, Batch, AppendCompletion)> {
        let missing = self.batches.len();
        let outcomes = refusals(missing);
        let request = Rc::new(PendingRequest { outcomes, missing, reply: Some(self.reply) }.into());
        self.batches.into_iter().enumerate().map(move |(index, (id, batch))| {
            (id, batch, AppendCompletion { request: Rc::clone(&request), index })
        })
    }
}

impl AppendCompletion {
    pub fn complete(self, outcome: AppendOutcome) {
        let request = &mut *self.request.borrow_mut();
        request.outcomes[self.index] = outcome;
        request.missing -= 1;
        if let Some(reply) = request.reply.take_if(|_| request.missing == 0) {
            // The client may have gone.
            let _ = reply.send(std::mem::take(&mut request.outcomes));
        }
    }
}

/// The outcomes of `count` batches of which nothing has been heard.
fn refusals(count: usize) -> Vec<AppendOutcome> {
    vec![Err(StorageError::Closed.into()); count]
}
