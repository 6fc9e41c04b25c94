//! Kafka's requests, a file for each family.
//!
//! [`handle`] does at once whatever later requests of the connection must find done: it starts
//! appends and changes topics. The rest waits in the [`Reply`], which is polled only when all
//! earlier ones have been answered.

mod admin;
mod codes;
mod context;
mod coordinator;
mod desk;
mod fetch;
mod groups;
mod metadata;
mod offsets;
mod produce;
mod scatter;
mod stopwatch;
mod transactions;

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::time::Instant;

pub use self::context::Context;
use crate::coordinator::Client;
use crate::coordinator::transactions::Protocol;
use crate::memory::Charge;
use crate::metrics::PartitionStats;
use crate::protocol::messages::APIS;
use crate::protocol::messages::api_versions::*;
use crate::protocol::messages::coordinator::FindCoordinatorRequest;
use crate::protocol::messages::fetch::FetchRequest;
use crate::protocol::messages::metadata::MetadataRequest;
use crate::protocol::messages::offsets::{EpochEndRequest, ListOffsetsRequest};
use crate::protocol::messages::produce::{ProduceRequest, SERVED_FROM};
use crate::protocol::{
    Api, DecodeError, ErrorCode, Reader, Request, RequestHeader, encode_response,
};

/// A request's decoded form, its routing and its response each take about as much as the first.
const WORKING_COPIES: usize = 4;

pub struct Reply {
    pub response: LocalBoxFuture<'static, Result<Response, Hangup>>,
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
}

impl Response {
    fn to<R: Request>(header: RequestHeader, response: &R::Response) -> Self {
        let (pieces, errors) = encode_response::<R>(header, response);
        Self { pieces, errors, egress: Vec::new() }
    }
}

pub struct Egress {
    stats: Arc<PartitionStats>,
    bytes: u64,
    records: u64,
}

impl Egress {
    pub fn count(self) {
        self.stats.egress_bytes.add(self.bytes);
        self.stats.egress_records.add(self.records);
    }
}

/// Why a connection is closed in place of an answer.
#[derive(Debug, thiserror::Error)]
pub enum Hangup {
    #[error("a request is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("version {} of request {} is not served", .0.version, .0.api_key)]
    Unsupported(RequestHeader),
    #[error("a write with acks=0 failed with {0}, and there is no other way to say so")]
    UnacknowledgedFailure(ErrorCode),
}

/// Takes one frame, less its length.
pub async fn handle(cx: &Rc<Context>, frame: Bytes) -> Result<Reply, Hangup> {
    let mut reader = Reader::new(frame.clone(), cx.shard.memory.largest_decoded());
    let header: RequestHeader = reader.read()?;
    let (cx, version) = (cx.clone(), header.version);
    let (arrived_at, charge) = (cx.stopwatch.now(), cx.shard.memory.requests.charge(0));
    let mut call = Call { header, arrived_at, reader, frame: Some(frame), charge };
    let api = APIS.iter().find(|api| api.key == header.api_key);
    Ok(match (api.copied(), api.is_some_and(|api| api.speaks(version))) {
        (Some(ProduceRequest::API), true) if version >= SERVED_FROM => {
            let request: ProduceRequest = call.decode()?;
            let wants_answer = request.acks != 0;
            let produced = produce::start(&cx, request, version, &mut call.charge).await;
            let call = call.under_way();
            match wants_answer {
                true => call.answer::<ProduceRequest>(produced),
                false => call.finish(produced.map(produce::keep_silent)),
            }
        }
        (Some(FetchRequest::API), true) => {
            let fetching = fetch::fetch(cx, call.decode()?, version);
            call.finish(fetching.map(move |(response, egress)| {
                Ok(Response { egress, ..Response::to::<FetchRequest>(header, &response) })
            }))
        }
        (Some(ListOffsetsRequest::API), true) => {
            let listing = offsets::list(cx, call.decode()?, version);
            call.answer::<ListOffsetsRequest>(listing)
        }
        (Some(EpochEndRequest::API), true) => {
            let ends = offsets::epoch_ends(cx, call.decode()?);
            call.answer::<EpochEndRequest>(ends)
        }
        (Some(MetadataRequest::API), true) => {
            let describing = metadata::start(cx, call.decode()?, version).await;
            call.answer::<MetadataRequest>(describing)
        }
        (Some(FindCoordinatorRequest::API), true) => {
            let found = coordinator::find(&cx, call.decode()?).await;
            call.answer::<FindCoordinatorRequest>(async { found })
        }
        (Some(ApiVersionsRequest::API), true) => {
            call.decode::<ApiVersionsRequest>()?;
            call.answer::<ApiVersionsRequest>(async { api_versions(ErrorCode::NONE, APIS) })
        }
        (Some(api @ ApiVersionsRequest::API), false) => {
            // Any client can read version 0, and learns from it which version to ask in.
            call.header.version = 0;
            let response = api_versions(ErrorCode::UNSUPPORTED_VERSION, &[api]);
            call.answer::<ApiVersionsRequest>(async { response })
        }
        // Boxed, so that a connection which only produces does not carry its state.
        (Some(api), true) => Box::pin(groups::handle(cx, api, call)).await?,
        _ => return Err(Hangup::Unsupported(header)),
    })
}

struct Call {
    header: RequestHeader,
    arrived_at: Instant,
    reader: Reader,
    /// Kept, with any overdraft that let it in, unless the request's work is already under way.
    frame: Option<Bytes>,
    /// For what the request turns into, until it is answered.
    charge: Charge,
}

impl Call {
    fn decode<R: Request>(&mut self) -> Result<R, DecodeError> {
        let allowance = self.reader.allowance();
        let request = R::decode(&mut self.reader, self.header.version)?;
        self.charge.grow((allowance - self.reader.allowance()) * WORKING_COPIES);
        Ok(request)
    }

    /// Who sent it. This must come before [`Self::decode`].
    fn client(&self, cx: &Context) -> Result<Client, DecodeError> {
        let id: Option<String> = self.reader.clone().read()?;
        Ok(Client { id: id.unwrap_or_default(), host: format!("/{}", cx.peer) })
    }

    /// Done before the connection's next request is read.
    async fn change<R: Request<Response: 'static>>(
        mut self,
        make: impl AsyncFnOnce(R) -> R::Response,
    ) -> Result<Reply, DecodeError> {
        let response = make(self.decode()?).await;
        Ok(self.answer::<R>(std::future::ready(response)))
    }

    fn under_way(self) -> Self {
        Self { frame: None, ..self }
    }

    fn answer<R: Request>(self, response: impl Future<Output = R::Response> + 'static) -> Reply {
        let header = self.header;
        self.finish(response.map(move |response| Ok(Response::to::<R>(header, &response))))
    }

    fn finish(self, response: impl Future<Output = Result<Response, Hangup>> + 'static) -> Reply {
        let arrival = Arrival { api_key: self.header.api_key, at: self.arrived_at };
        let (only_waits, held) = (self.frame.is_none(), (self.frame, self.charge));
        Reply { response: Box::pin(response.inspect(|_| drop(held))), only_waits, arrival }
    }
}

fn api_versions(error: ErrorCode, apis: &[Api]) -> ApiVersionsResponse {
    let range =
        |&Api { key, min_version, max_version, .. }| ApiRange { key, min_version, max_version };
    let (name, level) = (|| "transaction.version".into(), Protocol::V2 as i16);
    ApiVersionsResponse {
        error,
        apis: apis.iter().map(range).collect(),
        throttle_time_ms: 0,
        supported_features: Some(vec![SupportedFeature {
            name: name(),
            min_level: level,
            max_level: level,
        }]),
        // The features never change while it runs.
        features_epoch: Some(0),
        finalized_features: Some(vec![FinalizedFeature {
            name: name(),
            max_level: level,
            min_level: level,
        }]),
    }
}
