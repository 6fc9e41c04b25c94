//! The HTTP routes, which the control thread serves: `/metrics`, `/advice`, `/healthz` and
//! `/readyz`.
//!
//! To add a metric, count it in `base/metrics`. Then declare its family, and add it to the page, in
//! the file here for its subject. `scrape.rs` puts the page together.
//!
//! No page is ever in memory as a whole. `figures.rs` first gathers what is not in a counter. Then
//! `body.rs` has the page written a piece at a time, as fast as its client reads it.

mod advice;
mod auth;
mod body;
mod broker;
mod clients;
mod connections;
mod figures;
mod group_figures;
mod groups;
mod gzip;
mod limits;
mod page;
mod partitions;
mod planner;
mod requests;
mod scrape;
mod security;
mod sources;
mod transactions;

use std::cell::RefCell;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, VARY,
    WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt::set_socket_send_buffer_size;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::timeout;

use self::advice::AdviceQuery;
pub use self::auth::Auth;
use self::body::{Body, Sender};
pub use self::connections::MAX_CONNECTIONS;
use self::connections::{Activity, HttpConnections};
use self::figures::Gatherer;
use self::scrape::Scrape;
pub use self::sources::PageSources;
use crate::base::config::METRICS_LISTENER;
use crate::base::metrics::Count;
use crate::base::worker::{Priority, Worker};
use crate::broker::observer::lag;
use crate::catalog::Snapshot;
use crate::security::Stream;

/// A client that takes longer over its TLS handshake, or over its headers, is disconnected.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// The most that is buffered of a request, and of a response before the next piece has to wait.
const BUFFER_BYTES: usize = 32 << 10;
/// Linux doubles this. Left alone, it would take megabytes for each client that does not read, and
/// that much of its page would be made for nothing.
const SOCKET_BUFFER_BYTES: usize = 128 << 10;
/// Further requests for advice wait while the responses under way hold this much of their inputs.
const MAX_ADVICE_BYTES: usize = 8 << 20;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const EXPOSITION: &str = "text/plain; version=0.0.4; charset=utf-8";

type HttpResponse = Response<Body>;
/// The status of a request that has failed, and a line of text for the response's body.
type HttpError = (StatusCode, String);

pub struct HttpServer {
    /// Where the first socket is bound, or `None` if HTTP is turned off.
    pub address: Option<SocketAddr>,
    /// `None` until recovery is done, and again during shutdown.
    sources: RefCell<Option<PageSources>>,
    auth: Auth,
    connections: HttpConnections,
    figures: Gatherer,
    /// Held while the inputs of advice are being gathered.
    advice_turn: Mutex<()>,
    /// The thread that makes pages. It ends with the last response, so an idle broker has none.
    worker: RefCell<Weak<Worker>>,
}

impl HttpServer {
    /// Spawns the tasks that serve HTTP on `listeners`. Only `/healthz` succeeds until the server
    /// is given its sources.
    pub fn start(listeners: Vec<TcpListener>, auth: Auth) -> Rc<Self> {
        let address = listeners.first().and_then(|first| first.local_addr().ok());
        let (sources, connections, figures, advice_turn, worker) = Default::default();
        let server =
            Rc::new(Self { address, sources, auth, connections, figures, advice_turn, worker });
        for listener in listeners {
            spawn_local(server.clone().accept(listener));
        }
        spawn_local(server.clone().reload_certificates());
        server
    }

    /// Holds fewer connections than [`MAX_CONNECTIONS`], where descriptors are short.
    pub fn limit_connections(&self, limit: usize) {
        self.connections.limit.set(limit.clamp(1, MAX_CONNECTIONS));
    }

    /// Makes the broker ready or, with `None`, no longer ready.
    pub fn set_sources(&self, sources: Option<PageSources>) {
        self.sources.replace(sources);
    }

    pub fn set_catalog(&self, catalog: Arc<Snapshot>) {
        if let Some(sources) = &mut *self.sources.borrow_mut() {
            sources.catalog = catalog;
        }
    }

    pub fn metrics_url(&self) -> Option<String> {
        let scheme = if self.auth.tls.is_some() { "https" } else { "http" };
        Some(format!("{scheme}://{}/metrics", self.address?))
    }

    /// The listener's name and when its certificate expires, if it has one.
    pub fn certificate(&self) -> Option<(String, Arc<Count>)> {
        Some((METRICS_LISTENER.into(), self.auth.tls.as_ref()?.expiry.clone()))
    }

    async fn reload_certificates(self: Rc<Self>) {
        if let Some(tls) = self.address.and(self.auth.tls.as_ref()) {
            tls.watch_files(METRICS_LISTENER).await;
        }
    }

    async fn accept(self: Rc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => {
                    self.connections.admit(|activity| self.clone().serve(socket, activity))
                }
                Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILURE).await,
            }
        }
    }

    /// Answers one request, and closes the connection.
    async fn serve(self: Rc<Self>, socket: TcpStream, activity: Activity) {
        let _ = set_socket_send_buffer_size(&socket, SOCKET_BUFFER_BYTES);
        let _ = socket.set_nodelay(true);
        let Ok(Some(stream)) = timeout(HEADER_TIMEOUT, self.auth.accept(socket)).await else {
            return;
        };
        let has_tls = matches!(stream, Stream::Tls(_));
        let respond = async |request| {
            let routed = activity.wait_for_broker(self.route(&request, has_tls, &activity)).await;
            Ok::<_, Infallible>(routed.unwrap_or_else(|(status, why)| plain(status, &why)))
        };
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).keep_alive(false);
        http.max_buf_size(BUFFER_BYTES);
        let connection = http.serve_connection(TokioIo::new(stream), service_fn(&respond));
        tokio::select! {
            _ = connection => {}
            () = activity.stalled() => {}
        }
    }

    async fn route(
        &self,
        request: &Request<Incoming>,
        has_tls: bool,
        activity: &Activity,
    ) -> Result<HttpResponse, HttpError> {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served".into()));
        }
        let is_ready = self.sources.borrow().is_some();
        match request.uri().path() {
            // Probes have no token, and these two routes reveal nothing.
            "/healthz" => return Ok(plain(StatusCode::OK, "ok")),
            "/readyz" if is_ready => return Ok(plain(StatusCode::OK, "ready")),
            "/readyz" => return Err(not_ready()),
            _ => self.auth.check(has_tls, request.headers()).await?,
        }
        match request.uri().path() {
            "/metrics" => self.metrics(accepts_gzip(request.headers()), activity).await,
            "/advice" => self.advice(request.uri().query().unwrap_or_default(), activity).await,
            _ => Err((StatusCode::NOT_FOUND, "try /metrics, /advice, /healthz or /readyz".into())),
        }
    }

    async fn metrics(&self, gzip: bool, activity: &Activity) -> Result<HttpResponse, HttpError> {
        let sources = self.sources()?;
        let sender = self.sender(&sources, activity)?;
        let figures =
            self.figures.refresh(&self.sources, &sender.worker).await.ok_or_else(not_ready)?;
        let page = sender.stream(Scrape::new(sources, figures, gzip));
        let mut response = response(StatusCode::OK, EXPOSITION, page);
        response.headers_mut().insert(VARY, ACCEPT_ENCODING.into());
        if gzip {
            response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Ok(response)
    }

    async fn advice(&self, query: &str, activity: &Activity) -> Result<HttpResponse, HttpError> {
        let query = AdviceQuery::parse(query).map_err(|why| (StatusCode::BAD_REQUEST, why))?;
        let _turn = self.advice_turn.lock().await;
        self.connections.make_room(MAX_ADVICE_BYTES).await;
        let sources = self.sources()?;
        let sender = self.sender(&sources, activity)?;
        let page = sources.advise(query).await?;
        activity.hold(page.bytes);
        Ok(response(StatusCode::OK, JSON, sender.stream(page)))
    }

    fn sources(&self) -> Result<PageSources, HttpError> {
        self.sources.borrow().clone().ok_or_else(not_ready)
    }

    fn sender(&self, sources: &PageSources, activity: &Activity) -> Result<Sender, HttpError> {
        let running = self.worker.borrow().upgrade();
        let start = || Worker::start("scrape", Priority::Low).map(Rc::new);
        let worker = running.map_or_else(start, Ok).map_err(internal_error)?;
        self.worker.replace(Rc::downgrade(&worker));
        Ok(Sender { worker, budget: sources.budget().clone(), activity: activity.clone() })
    }
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let lists = headers.get_all(ACCEPT_ENCODING).into_iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|item| {
        let (coding, weight) = item.split_once(';').unwrap_or((item, ""));
        let weight = weight.split_once('=').and_then(|(_, q)| q.trim().parse::<f32>().ok());
        coding.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0)
    })
}

fn not_ready() -> HttpError {
    (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping".into())
}

fn internal_error(cause: impl std::fmt::Display) -> HttpError {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("the page could not be made: {cause}"))
}

fn plain(status: StatusCode, line: &str) -> HttpResponse {
    let mut response = response(status, PLAIN_TEXT, Either::Left(Full::from(format!("{line}\n"))));
    // The line may quote the request, so no browser must take it for HTML.
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn response(status: StatusCode, content_type: &'static str, body: Body) -> HttpResponse {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
