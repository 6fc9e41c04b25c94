//! Several requests in flight to one broker, on a connection that a task of its own drives.
//!
//! The task writes the requests in order. It holds them back while the broker's throttle time runs,
//! and while it logs in again, which it can do only once those in flight are answered. A connection
//! that the broker closes while nothing is in flight is opened again for the next request.
//!
//! Any other failure ends the pipeline: every request in it fails, and so does every later one. So
//! a request never reaches the broker after an earlier one was lost, which an idempotent producer
//! relies on. Retries are the caller's, on a new pipeline.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::{ClientError, Connection, Result, Security};
use crate::base::config::Endpoint;
use crate::kafka::protocol::{Api, DecodeError, Request};

/// Dropping a pipeline closes its connection.
pub struct Pipeline {
    requests: mpsc::UnboundedSender<Box<dyn Exchange>>,
    fate: Arc<Fate>,
    task: AbortHandle,
}

/// A response that is yet to come. The request is sent whether or not this is polled, or kept.
pub struct Pending<T> {
    outcome: oneshot::Receiver<Result<Timed<T>>>,
    fate: Arc<Fate>,
}

pub struct Timed<T> {
    pub response: T,
    /// The time since the request was given to the connection, and so after any throttle or login.
    pub latency: Duration,
}

/// Why a pipeline has ended, for all who wait on it.
struct Fate {
    broker: Endpoint,
    error: OnceLock<ClientError>,
}

impl Pipeline {
    /// Makes a pipeline that connects at its first request.
    pub fn new(broker: &Endpoint, security: &Security) -> Self {
        Self::start(broker.clone(), security, None)
    }

    pub(super) fn on(connection: Connection, security: &Security) -> Self {
        Self::start(connection.broker().clone(), security, Some(connection))
    }

    fn start(broker: Endpoint, security: &Security, connection: Option<Connection>) -> Self {
        let (requests, queued) = mpsc::unbounded_channel();
        let fate = Arc::new(Fate { broker, error: OnceLock::new() });
        let driver = Driver {
            fate: fate.clone(),
            security: security.clone(),
            queued,
            next: None,
            in_flight: VecDeque::new(),
            has_served: false,
        };
        Self { requests, fate, task: tokio::spawn(driver.run(connection)).abort_handle() }
    }

    /// Sends a request after all earlier ones. The caller bounds how many are unanswered.
    pub fn send<R: Request>(&self, request: R) -> Pending<R::Response> {
        let (reply, outcome) = oneshot::channel();
        // If the task has ended, this drops `reply`, and `Pending` gives the reason.
        let _ = self.requests.send(Box::new(Call { request: Some(request), reply }));
        Pending { outcome, fate: self.fate.clone() }
    }

    pub fn has_failed(&self) -> bool {
        self.fate.error.get().is_some()
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<T> Pending<T> {
    /// Waits for the response, and tells how long the broker took. It is safe to cancel.
    pub async fn timed(&mut self) -> Result<Timed<T>> {
        std::future::poll_fn(|cx| self.poll_timed(cx)).await
    }

    fn poll_timed(&mut self, cx: &mut Context<'_>) -> Poll<Result<Timed<T>>> {
        self.outcome.poll_unpin(cx).map(|sent| sent.unwrap_or_else(|_| Err(self.fate.error())))
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.poll_timed(cx).map_ok(|timed| timed.response)
    }
}

impl Fate {
    fn error(&self) -> ClientError {
        let dropped = std::io::ErrorKind::ConnectionAborted;
        let error = self.error.get().cloned();
        error.unwrap_or_else(|| ClientError::unreachable(&self.broker, dropped.into()))
    }
}

/// A request of any type, and the way back to its sender.
trait Exchange: Send {
    fn api(&self) -> Api;
    fn send(&mut self, connection: &mut Connection) -> Result<()>;
    fn refuse(self: Box<Self>, error: ClientError);
    /// Decodes the response and passes it on. An error is the connection's too.
    fn answer(self: Box<Self>, on: &mut Connection, frame: Bytes, sent_at: Instant) -> Result<()>;
}

struct Call<R: Request> {
    /// `None` once it has been sent.
    request: Option<R>,
    reply: oneshot::Sender<Result<Timed<R::Response>>>,
}

impl<R: Request> Exchange for Call<R> {
    fn api(&self) -> Api {
        R::API
    }

    fn send(&mut self, connection: &mut Connection) -> Result<()> {
        connection.send(&self.request.take().expect("a request is sent once"))
    }

    fn refuse(self: Box<Self>, error: ClientError) {
        let _ = self.reply.send(Err(error));
    }

    fn answer(self: Box<Self>, on: &mut Connection, frame: Bytes, sent_at: Instant) -> Result<()> {
        let decoded = on.decode::<R>(frame);
        let status = decoded.as_ref().map(drop).map_err(ClientError::clone);
        let latency = sent_at.elapsed();
        let _ = self.reply.send(decoded.map(|response| Timed { response, latency }));
        status
    }
}

/// The task's state. A request moves from `queued` to `next`, and then to `in_flight`.
struct Driver {
    fate: Arc<Fate>,
    security: Security,
    queued: mpsc::UnboundedReceiver<Box<dyn Exchange>>,
    next: Option<Box<dyn Exchange>>,
    /// Each request that awaits its response, and when it was sent.
    in_flight: VecDeque<(Box<dyn Exchange>, Instant)>,
    /// Whether the present connection has answered any of the requests.
    has_served: bool,
}

impl Driver {
    async fn run(mut self, connection: Option<Connection>) {
        if let Err(error) = self.serve_all(connection).await {
            // This comes before the requests are dropped, which wakes their senders.
            let _ = self.fate.error.set(error);
        }
    }

    /// Serves on one connection after another, until one fails or the pipeline is dropped.
    async fn serve_all(&mut self, mut opened: Option<Connection>) -> Result<()> {
        loop {
            let mut connection = match opened.take() {
                Some(connection) => connection,
                None => {
                    if self.next.is_none() {
                        let Some(exchange) = self.queued.recv().await else { return Ok(()) };
                        self.next = Some(exchange);
                    }
                    Connection::open(&self.fate.broker, &self.security).await?
                }
            };
            self.has_served = false;
            match self.serve(&mut connection).await {
                // A connection that served nothing is not replaced, or this could go on for ever.
                Err(error)
                    if error.is_retriable() && self.in_flight.is_empty() && self.has_served => {}
                ended => return ended,
            }
        }
    }

    async fn serve(&mut self, connection: &mut Connection) -> Result<()> {
        loop {
            let is_throttled = connection.is_throttled();
            if !is_throttled {
                self.send_next(connection).await?;
            }
            let awaited = self.in_flight.front().map(|(exchange, _)| exchange.api());
            let throttle_time = connection.throttle_time();
            tokio::select! {
                biased;
                frame = connection.next_frame(awaited) => self.receive(connection, frame?)?,
                exchange = self.queued.recv(), if self.next.is_none() => {
                    let Some(exchange) = exchange else { return Ok(()) };
                    self.next = Some(exchange);
                }
                () = throttle_time, if is_throttled && self.next.is_some() => {}
            }
        }
    }

    /// Sends the next request, unless it must wait for the responses that come before a login.
    async fn send_next(&mut self, connection: &mut Connection) -> Result<()> {
        if self.next.is_some() && connection.must_log_in() {
            if !self.in_flight.is_empty() {
                return Ok(());
            }
            connection.log_in().await?;
        }
        if let Some(mut exchange) = self.next.take() {
            match exchange.send(connection) {
                Ok(()) => self.in_flight.push_back((exchange, Instant::now())),
                Err(unsupported) => exchange.refuse(unsupported),
            }
        }
        Ok(())
    }

    fn receive(&mut self, connection: &mut Connection, frame: Bytes) -> Result<()> {
        let unasked = || connection.malformed(DecodeError::OutOfTurn);
        let (exchange, sent_at) = self.in_flight.pop_front().ok_or_else(unasked)?;
        self.has_served = true;
        exchange.answer(connection, frame, sent_at)
    }
}
