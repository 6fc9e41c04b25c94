//! What a handler gives back to the connection: a [`Reply`] at once, and from it a [`Response`].

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use tokio::time::Instant;

use super::record_source::RecordSource;
use crate::base::metrics::PartitionStats;
use crate::kafka::protocol::messages::{ProduceRequest, SERVED_FROM, find_api};
use crate::kafka::protocol::{
    DecodeError, EncodedResponse, ErrorCode, Request, RequestHeader, encode_response,
};

/// A request that is charged no more than this is small.
pub(super) const SMALL_REQUEST_BYTES: usize = 16 << 10;

/// A response to come. A connection queues its replies, and awaits them in order.
pub struct Reply {
    pub response: LocalBoxFuture<'static, Response>,
    /// Whether all of the request's work has been started, so that the future only waits for it.
    /// The connection may then leave it half-polled while a slow client reads earlier responses.
    pub only_waits: bool,
    pub arrival: Arrival,
    /// What the request was charged when it was decoded. It holds that until it is answered.
    pub charged_bytes: usize,
}

impl Reply {
    /// Whether the request holds memory that others may have to wait for.
    pub fn is_large(&self) -> bool {
        self.charged_bytes > SMALL_REQUEST_BYTES
    }
}

/// What the metrics need to know of a request once it has been answered.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub api_key: i16,
    /// The time by the connection's stopwatch, which leaves out long polls.
    pub at: Instant,
}

/// An encoded response, ready for the socket.
#[derive(Default)]
pub struct Response {
    /// The buffers of one whole frame. There are none if the request gets no answer.
    pub pieces: Vec<Bytes>,
    /// The bytes of `pieces` that already count against the budget for reads.
    pub precharged_bytes: usize,
    /// The records in the response, which are counted once it has been sent.
    pub egress: Vec<Egress>,
    /// Where in the frame each of those lies.
    pub record_ranges: Vec<Range<usize>>,
    /// Each error code in the response, once, for the metrics.
    pub errors: Vec<ErrorCode>,
    /// It is set if the connection must be closed after this response.
    pub disconnect: Option<Disconnect>,
}

/// What a Fetch response carries from one partition.
pub struct Egress {
    pub(super) stats: Arc<PartitionStats>,
    pub(super) bytes: usize,
    pub(super) records: u64,
    /// It is `None` if the records are not one run of bytes in one segment.
    pub(super) source: Option<RecordSource>,
}

/// Why the broker closes a connection.
#[derive(Debug, thiserror::Error)]
pub enum Disconnect {
    #[error("a request is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("{}", explain_unsupported(*.0))]
    Unsupported(RequestHeader),
    #[error("a write with acks=0 failed with {0}, and there is no other way to say so")]
    UnacknowledgedFailure(ErrorCode),
    #[error("its login has failed: {0}")]
    LoginFailed(Box<str>),
}

fn explain_unsupported(RequestHeader { api_key, version, .. }: RequestHeader) -> String {
    let Some(api) = find_api(api_key) else {
        // These are the keys of Kafka's other requests for clients.
        let feature = match api_key {
            38..=41 => "delegation tokens",
            57 => "changes of feature levels",
            64 | 80 | 81 | 94 => "changes to the cluster's nodes",
            71 | 72 => "client metrics",
            76..=79 | 90..=92 => "share groups",
            88 | 89 | 93 => "streams groups",
            _ => "such request; check that it is a Kafka client, and its security.protocol",
        };
        return format!("it sent request {api_key}, and sapwood has no {feature}");
    };
    let oldest = if api == ProduceRequest::API { SERVED_FROM } else { api.min_version };
    let remedy = if version < oldest {
        "upgrade the client, or set it to Kafka 2.1 or later"
    } else {
        "set the client to Kafka 4.3 or earlier, or let it ask for the versions"
    };
    format!(
        "it sent version {version} of {}, and versions {oldest} to {} are served; {remedy}",
        api.name, api.max_served_version
    )
}

impl Response {
    /// Encodes the response to the request that had `header`.
    pub(super) fn encode<R: Request>(header: RequestHeader, response: &R::Response) -> Self {
        let EncodedResponse { pieces, errors, record_ranges } =
            encode_response::<R>(header, response);
        Self { pieces, errors, record_ranges, ..Self::default() }
    }
}

impl Egress {
    /// Pairs the `range` that the records have in their frame with where they can be read again.
    pub fn source_of(&self, range: Range<usize>) -> Option<(Range<usize>, RecordSource)> {
        assert_eq!(range.len(), self.bytes, "each partition with records has its egress, in order");
        Some((range, self.source?))
    }

    pub fn source(&self) -> Option<RecordSource> {
        self.source
    }

    /// Adds the records to their partition's metrics.
    pub fn count(self) {
        self.stats.egress_bytes.add(self.bytes as u64);
        self.stats.egress_records.add(self.records);
    }
}
