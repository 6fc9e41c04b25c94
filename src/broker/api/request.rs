//! One request on its way from its frame to its [`Reply`].
//!
//! It starts as an `IncomingRequest`, of which only the header has been read. The only way to its
//! body is `accept`, which applies the ACLs, so no handler can forget them. That leaves an
//! `AcceptedRequest`, which holds the request's memory and turns the handler's response into the
//! [`Reply`].

use std::future::ready;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::Instant;

use super::authorization::{Amendment, Authorize, Verdict};
use super::reply::SMALL_REQUEST_BYTES;
use super::{Arrival, Context, Disconnect, Reply, Response};
use crate::base::memory::{Charge, Memory};
use crate::coordinator::ClientInfo;
use crate::kafka::protocol::{DecodeError, Reader, Request, RequestHeader};

/// A request is charged this many times the size of its decoded form, to cover its routing and its
/// response too.
const WORKING_COPIES: usize = 4;
/// The memory of a request's place in its connection's queue, and of its messages to other shards.
const REPLY_BYTES: usize = 512;
/// A request's lists and strings may take this many times its length once decoded, which no real
/// request comes near. A few bytes could otherwise stand for megabytes of empty elements.
const DECODED_PER_BYTE: usize = 16;
/// They may always take the least of these. The most holds several hundred thousand topics.
const LEAST_DECODED_BYTES: usize = 1 << 20;
const MOST_DECODED_BYTES: usize = 64 << 20;

/// A request whose header has been read, and whose body has not.
pub struct IncomingRequest<'a> {
    pub cx: &'a Rc<Context>,
    pub header: RequestHeader,
    arrived_at: Instant,
    /// It stands at the client id, which follows the header.
    reader: Reader,
    frame_bytes: usize,
}

/// A request that has been decoded and authorized, at least in part, and is yet to be answered.
pub struct AcceptedRequest<R: Request> {
    header: RequestHeader,
    arrived_at: Instant,
    /// See [`Reply::only_waits`].
    only_waits: bool,
    /// See [`Reply::charged_bytes`].
    charged_bytes: usize,
    /// The memory for what the request is turned into, until it is answered.
    pub charge: Charge,
    /// What authorization and translation have yet to do to the response.
    amendment: Option<(Rc<Context>, Amendment<R::Response>)>,
}

/// Why a request does not reach its handler.
pub enum Rejection {
    /// The request is malformed or unsupported, so the connection is closed.
    Disconnect(Disconnect),
    /// The ACLs deny all of the request, and this reply says so.
    Denied(Reply),
}

pub type Handled = Result<Reply, Rejection>;
/// What translates the response back, if the request has needed translating.
pub type Translated<R> = Result<Option<Amendment<<R as Request>::Response>>, DecodeError>;

impl From<DecodeError> for Rejection {
    fn from(error: DecodeError) -> Self {
        Self::Disconnect(error.into())
    }
}

impl<'a> IncomingRequest<'a> {
    pub fn new(cx: &'a Rc<Context>, frame: Bytes) -> Result<Self, DecodeError> {
        let frame_bytes = frame.len();
        let allowance = LEAST_DECODED_BYTES + frame_bytes * DECODED_PER_BYTE;
        let mut reader = Reader::new(frame, allowance.min(MOST_DECODED_BYTES));
        let header: RequestHeader = reader.read()?;
        let client_id = reader.peek_string();
        cx.notes.note_api_key(header.api_key);
        let principal = cx.login.principal();
        let user = cx.login.has_succeeded().then(|| principal.user());
        cx.shard.clients.count_request(&cx.client, user, client_id, frame_bytes);
        Ok(Self { cx, header, arrived_at: cx.stopwatch.now(), reader, frame_bytes })
    }

    pub fn frame_bytes(&self) -> usize {
        self.frame_bytes
    }

    /// Decodes the client id. That allocates, so it is done only for the requests that need it.
    pub fn client_id(&self) -> String {
        self.reader.clone().read::<Option<String>>().ok().flatten().unwrap_or_default()
    }

    /// The client, as a group describes its members.
    pub fn client(&self) -> ClientInfo {
        ClientInfo { id: self.client_id(), host: format!("/{}", self.cx.peer) }
    }

    /// Decodes the body, and takes out of it whatever the ACLs deny.
    pub fn accept<R: Authorize>(self) -> Result<(R, AcceptedRequest<R>), Rejection> {
        self.accept_translated(|_, _, _| Ok(None))
    }

    /// Like [`Self::accept`], but `translate` first puts the request into the form that its rule
    /// and its handler know. It spends what that takes from the reader's allowance. The amendment
    /// that it returns is the last to see the response.
    pub fn accept_translated<R: Authorize>(
        mut self,
        translate: impl FnOnce(&Context, &mut R, &mut Reader) -> Translated<R>,
    ) -> Result<(R, AcceptedRequest<R>), Rejection> {
        let Self { cx, header, .. } = self;
        let allowance = self.reader.allowance();
        let mut request = R::decode(&mut self.reader, header.version)?;
        let translate_back = translate(cx, &mut request, &mut self.reader)?;
        let decoded_bytes = allowance - self.reader.allowance();
        let mut accepted = self.into_accepted(decoded_bytes);
        if let Some(translate_back) = translate_back {
            accepted.amend_first(cx, translate_back);
        }
        if cx.config.security.authorizer.is_some() {
            match request.authorize(cx, header.version) {
                Verdict::Allow => {}
                Verdict::Amend(amendment) => accepted.amend_first(cx, amendment),
                Verdict::Deny(denial) => {
                    return Err(Rejection::Denied(accepted.answer(ready(denial))));
                }
            }
        }
        Ok((request, accepted))
    }

    /// Answers without decoding the body.
    pub fn answer_unread<R: Authorize>(self, response: R::Response) -> Handled {
        Ok(self.into_accepted::<R>(0).answer(ready(response)))
    }

    /// Runs `handler` to its end before the connection's next request is read. This is for changes
    /// that later requests must see.
    pub async fn run_now<R: Authorize, F: Future<Output = R::Response>>(
        self,
        handler: impl FnOnce(&'a Context, R) -> F,
    ) -> Handled {
        let cx = self.cx;
        let (request, accepted) = self.accept()?;
        Ok(accepted.answer(ready(handler(cx, request).await)))
    }

    /// Runs `handler` only once all earlier requests have been answered. This is for queries, whose
    /// responses can be large: a connection then holds one at a time.
    pub fn defer<R: Authorize, F: Future<Output = R::Response> + 'static>(
        self,
        handler: impl FnOnce(Rc<Context>, R) -> F,
    ) -> Handled {
        let cx = self.cx.clone();
        let (request, accepted) = self.accept()?;
        Ok(accepted.answer(handler(cx, request)))
    }

    /// Runs a synchronous handler once its reply is due and there is memory for its response.
    pub fn defer_sync<R: Authorize>(self, handler: fn(&Context, R) -> R::Response) -> Handled {
        self.defer(move |cx, request| async move {
            cx.shard.memory.responses.room().await;
            handler(&cx, request)
        })
    }

    /// Runs `handler` at once, to make a change. The future that it returns is deferred, and builds
    /// the response.
    pub async fn run_and_defer<R: Authorize, F: Future<Output = R::Response> + 'static>(
        self,
        handler: impl AsyncFnOnce(Rc<Context>, R) -> F,
    ) -> Handled {
        let cx = self.cx.clone();
        let (request, accepted) = self.accept()?;
        Ok(accepted.answer(handler(cx, request).await))
    }

    /// Runs `handler` at once, to hand the request to a coordinator in the order of arrival. The
    /// future that it returns only waits for the coordinator's answer.
    pub async fn submit<R: Authorize, F>(self, handler: impl FnOnce(&'a Context, R) -> F) -> Handled
    where
        F: Future<Output: Future<Output = R::Response> + 'static>,
    {
        let cx = self.cx;
        let (request, accepted) = self.accept()?;
        let answer = handler(cx, request).await;
        Ok(accepted.mark_started().answer(answer))
    }

    fn into_accepted<R: Request>(self, decoded_bytes: usize) -> AcceptedRequest<R> {
        let Self { cx, header, arrived_at, .. } = self;
        let charged_bytes = REPLY_BYTES + decoded_bytes * WORKING_COPIES;
        let Memory { small_requests, requests, .. } = &cx.shard.memory;
        let budget = if charged_bytes > SMALL_REQUEST_BYTES { requests } else { small_requests };
        AcceptedRequest {
            header,
            arrived_at,
            only_waits: false,
            charged_bytes,
            charge: budget.charge(charged_bytes),
            amendment: None,
        }
    }
}

impl<R: Authorize> AcceptedRequest<R> {
    /// Has `amendment` made to the response, before the one that is already due.
    fn amend_first(&mut self, cx: &Rc<Context>, amendment: Amendment<R::Response>) {
        let both: Amendment<R::Response> = match self.amendment.take() {
            None => amendment,
            Some((_, later)) => Box::new(|cx, response| {
                amendment(cx, response);
                later(cx, response);
            }),
        };
        self.amendment = Some((cx.clone(), both));
    }

    /// Says that all of the request's work has been started, so that its reply
    /// [only waits](Reply::only_waits).
    pub fn mark_started(self) -> Self {
        Self { only_waits: true, ..self }
    }

    /// Makes the reply that awaits `response`, lets authorization amend it, and encodes it.
    pub fn answer(self, response: impl Future<Output = R::Response> + 'static) -> Reply {
        let outcome = response.map(|response| (response, ()));
        self.answer_with(outcome, |header, response, ()| Response::encode::<R>(header, &response))
    }

    /// Like [`Self::answer`], for a handler that has more to pass on than its response. `encode` is
    /// given both.
    pub fn answer_with<T>(
        self,
        outcome: impl Future<Output = (R::Response, T)> + 'static,
        encode: impl FnOnce(RequestHeader, R::Response, T) -> Response + 'static,
    ) -> Reply {
        let Self { header, arrived_at, only_waits, charged_bytes, mut charge, amendment } = self;
        let arrival = Arrival { api_key: header.api_key, at: arrived_at };
        if !only_waits {
            // This future has the state of a whole handler.
            charge.grow(size_of_val(&outcome));
        }
        let response = outcome.map(move |(mut response, extra)| {
            if let Some((cx, amend)) = amendment {
                amend(&cx, &mut response);
            }
            let _held_until_encoded = charge;
            encode(header, response, extra)
        });
        Reply { response: Box::pin(response), only_waits, arrival, charged_bytes }
    }
}
