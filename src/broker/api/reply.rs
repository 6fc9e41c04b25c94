//! What a request comes to.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use tokio::time::Instant;

use crate::base::metrics::PartitionStats;
use crate::kafka::protocol::{DecodeError, ErrorCode, Request, RequestHeader, encode_response};

pub struct Reply {
    pub response: LocalBoxFuture<'static, Response>,
    /// Polling it starts no work, so it may be left half-polled while a slow client reads.
    pub only_waits: bool,
    pub arrival: Arrival,
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub api_key: i16,
    /// By the connection's stopwatch.
    pub at: Instant,
}

#[derive(Default)]
pub struct Response {
    /// A whole frame, or nothing if the request gets no answer.
    pub pieces: Vec<Bytes>,
    /// To be counted once it has been sent.
    pub egress: Vec<Egress>,
    pub errors: Vec<ErrorCode>,
    /// Set if it is the connection's last.
    pub hangup: Option<Hangup>,
}

pub struct Egress {
    pub(super) stats: Arc<PartitionStats>,
    pub(super) bytes: u64,
    pub(super) records: u64,
}

/// Why a connection is closed.
#[derive(Debug, thiserror::Error)]
pub enum Hangup {
    #[error("a request is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("version {} of request {} is not served", .0.version, .0.api_key)]
    Unsupported(RequestHeader),
    #[error("a write with acks=0 failed with {0}, and there is no other way to say so")]
    UnacknowledgedFailure(ErrorCode),
    #[error("its login has failed: {0}")]
    LoginFailed(Box<str>),
}

impl Response {
    pub(super) fn to<R: Request>(header: RequestHeader, response: &R::Response) -> Self {
        let (pieces, errors) = encode_response::<R>(header, response);
        Self { pieces, errors, egress: Vec::new(), hangup: None }
    }
}

impl Egress {
    pub fn count(self) {
        self.stats.egress_bytes.add(self.bytes);
        self.stats.egress_records.add(self.records);
    }
}
