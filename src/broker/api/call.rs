//! One request, from its frame to its reply. The only way to its body leads past its guard.

use std::future::ready;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::Instant;

use super::guard::{Amendment, Guarded, Verdict};
use super::{Arrival, Context, Hangup, Reply, Response};
use crate::base::memory::Charge;
use crate::coordinator::Client;
use crate::kafka::protocol::{DecodeError, Reader, Request, RequestHeader};

/// A request's decoded form, its routing and its response each take about as much as the first.
const WORKING_COPIES: usize = 4;

pub struct Call<'a> {
    pub cx: &'a Rc<Context>,
    pub header: RequestHeader,
    arrived_at: Instant,
    reader: Reader,
    frame: Bytes,
}

/// A call whose request has been let through, at least in part.
pub struct Open<R: Request> {
    header: RequestHeader,
    arrived_at: Instant,
    /// Kept, with any overdraft that let it in, unless the request's work is already under way.
    frame: Option<Bytes>,
    /// For what the request turns into, until it is answered.
    pub charge: Charge,
    amendment: Option<(Rc<Context>, Amendment<R::Response>)>,
}

/// Why a request reaches no handler.
pub enum Stop {
    Hangup(Hangup),
    Refused(Reply),
}

pub type Served = Result<Reply, Stop>;

impl From<DecodeError> for Stop {
    fn from(error: DecodeError) -> Self {
        Self::Hangup(error.into())
    }
}

impl<'a> Call<'a> {
    pub fn new(cx: &'a Rc<Context>, frame: Bytes) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(frame.clone(), cx.shard.memory.largest_decoded());
        Ok(Self { cx, header: reader.read()?, arrived_at: cx.stopwatch.now(), reader, frame })
    }

    pub fn bytes(&self) -> usize {
        self.frame.len()
    }

    pub fn client_id(&self) -> String {
        self.reader.clone().read::<Option<String>>().ok().flatten().unwrap_or_default()
    }

    pub fn client(&self) -> Client {
        Client { id: self.client_id(), host: format!("/{}", self.cx.peer) }
    }

    pub fn open<R: Guarded>(mut self) -> Result<(R, Open<R>), Stop> {
        let (cx, version, allowance) = (self.cx, self.header.version, self.reader.allowance());
        let mut request = R::decode(&mut self.reader, version)?;
        let decoded_bytes = allowance - self.reader.allowance();
        let mut open = self.without_body(decoded_bytes);
        match cx.config.security.authorizer.as_ref().map(|_| request.screen(cx, version)) {
            None | Some(Verdict::Pass) => {}
            Some(Verdict::Amend(amendment)) => open.amendment = Some((cx.clone(), amendment)),
            Some(Verdict::Refuse(response)) => {
                return Err(Stop::Refused(open.answer(ready(response))));
            }
        }
        Ok((request, open))
    }

    /// Answers without looking at the request.
    pub fn dismiss<R: Guarded>(self, response: R::Response) -> Served {
        Ok(self.without_body::<R>(0).answer(ready(response)))
    }

    /// For what is worked out only when its turn comes, since the answer can be large.
    pub fn query<R: Guarded, F>(self, answer: impl FnOnce(Rc<Context>, R) -> F) -> Served
    where
        F: Future<Output = R::Response> + 'static,
    {
        let (cx, (request, open)) = (self.cx, self.open()?);
        Ok(open.answer(answer(cx.clone(), request)))
    }

    /// Likewise, for what needs only memory for its response.
    pub fn look_up<R: Guarded>(self, answer: fn(&Context, R) -> R::Response) -> Served {
        self.query(move |cx, request| async move {
            cx.shard.memory.responses.room().await;
            answer(&cx, request)
        })
    }

    /// For what is done before the connection's next request is read.
    pub async fn change<R: Guarded>(
        self,
        make: impl AsyncFnOnce(&Context, R) -> R::Response,
    ) -> Served {
        self.prepare(async |cx, request| ready(make(&cx, request).await)).await
    }

    /// A change, and then a query.
    pub async fn prepare<R: Guarded, F>(self, make: impl AsyncFnOnce(Rc<Context>, R) -> F) -> Served
    where
        F: Future<Output = R::Response> + 'static,
    {
        let (cx, (request, open)) = (self.cx, self.open()?);
        Ok(open.answer(make(cx.clone(), request).await))
    }

    /// For what is handed over at once, so that it keeps its order, and is then only waited for.
    pub async fn hand_over<R: Guarded, F>(self, start: impl AsyncFnOnce(&Context, R) -> F) -> Served
    where
        F: Future<Output = R::Response> + 'static,
    {
        let (cx, (request, open)) = (self.cx, self.open()?);
        let started = start(cx, request).await;
        Ok(open.under_way().answer(started))
    }

    fn without_body<R: Request>(self, decoded_bytes: usize) -> Open<R> {
        let Self { cx, header, arrived_at, frame, .. } = self;
        let charge = cx.shard.memory.requests.charge(decoded_bytes * WORKING_COPIES);
        Open { header, arrived_at, frame: Some(frame), charge, amendment: None }
    }
}

impl<R: Guarded> Open<R> {
    pub fn under_way(self) -> Self {
        Self { frame: None, ..self }
    }

    pub fn answer(self, response: impl Future<Output = R::Response> + 'static) -> Reply {
        self.answer_with(response.map(|it| (it, ())), |header, it, ()| {
            Response::to::<R>(header, &it)
        })
    }

    /// For an outcome that has more to it than a response.
    pub fn answer_with<T>(
        self,
        outcome: impl Future<Output = (R::Response, T)> + 'static,
        shape: impl FnOnce(RequestHeader, R::Response, T) -> Response + 'static,
    ) -> Reply {
        let Self { header, arrived_at, frame, charge, amendment } = self;
        let (arrival, only_waits) =
            (Arrival { api_key: header.api_key, at: arrived_at }, frame.is_none());
        let response = outcome.map(move |(mut response, more)| {
            if let Some((cx, amend)) = amendment {
                amend(&cx, &mut response);
            }
            let _held = (frame, charge);
            shape(header, response, more)
        });
        Reply { response: Box::pin(response), only_waits, arrival }
    }
}
