//! The HTTP routes: `/metrics`, `/advice`, `/healthz` and `/readyz`.

mod advice;
pub mod auth;
mod broker;
pub mod connections;
mod groups;
mod lag;
mod page;
mod partitions;
mod planner;
mod requests;
mod scrape;
mod security;
mod transactions;

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, VARY,
    WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use self::advice::Question;
pub use self::auth::Auth;
use self::connections::{HttpConnections, Unsent};
pub use self::scrape::Sources;
use crate::base::config::METRICS_LISTENER;
use crate::security::Stream;

/// A client that is silent for this long gives up its place.
const HEADER_PATIENCE: Duration = Duration::from_secs(5);
/// One answer ends a connection, so this bounds a client that does not read it.
const CONNECTION_PATIENCE: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const EXPOSITION: &str = "text/plain; version=0.0.4; charset=utf-8";

type Answer = Response<Full<Bytes>>;
/// A status, and a line of text.
type Refusal = (StatusCode, String);

struct Routes {
    /// `None` until recovery is done, and again during shutdown.
    sources: watch::Receiver<Option<Sources>>,
    auth: Auth,
    making: Arc<Mutex<()>>,
    visitors: HttpConnections,
}

pub fn serve(
    listeners: impl Iterator<Item = TcpListener>,
    auth: Auth,
    sources: watch::Receiver<Option<Sources>>,
) {
    let routes = Rc::new(Routes {
        sources,
        auth,
        making: Arc::default(),
        visitors: HttpConnections::default(),
    });
    listeners.for_each(|listener| drop(spawn_local(accept(listener, routes.clone()))));
    spawn_local(async move {
        if let Some(tls) = &routes.auth.tls {
            tls.follow_files(METRICS_LISTENER).await;
        }
    });
}

async fn accept(listener: TcpListener, routes: Rc<Routes>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        let shared = routes.clone();
        routes.visitors.admit(|unsent| async move {
            let Ok(Some(stream)) = timeout(HEADER_PATIENCE, shared.auth.open(stream)).await else {
                return;
            };
            let has_tls = matches!(stream, Stream::Tls(_));
            let service = service_fn(|request| shared.answer(request, has_tls, &unsent));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE).keep_alive(false);
            let connection = http.serve_connection(TokioIo::new(stream), service);
            let _ = timeout(CONNECTION_PATIENCE, connection).await;
        });
    }
}

impl Routes {
    async fn answer(
        &self,
        request: Request<Incoming>,
        has_tls: bool,
        unsent: &Unsent,
    ) -> Result<Answer, Infallible> {
        let answer = self.route(&request, has_tls, unsent).await;
        let mut answer = answer.unwrap_or_else(|(status, why)| plain(status, &why));
        if answer.status() == StatusCode::UNAUTHORIZED {
            answer.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        Ok(answer)
    }

    async fn route(
        &self,
        request: &Request<Incoming>,
        has_tls: bool,
        unsent: &Unsent,
    ) -> Result<Answer, Refusal> {
        match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                return Err((
                    StatusCode::METHOD_NOT_ALLOWED,
                    "only GET and HEAD are served".into(),
                ));
            }
            // Probes have no token, and learn nothing.
            "/healthz" => return Ok(plain(StatusCode::OK, "ok")),
            "/readyz" if self.sources.borrow().is_some() => {
                return Ok(plain(StatusCode::OK, "ready"));
            }
            "/readyz" => return Err(not_ready()),
            _ => self.auth.check(has_tls, request.headers()).await?,
        }
        match request.uri().path() {
            "/metrics" => self.metrics(accepts_gzip(request.headers()), unsent).await,
            "/advice" => self.advice(request.uri().query().unwrap_or_default(), unsent).await,
            _ => Err((StatusCode::NOT_FOUND, "try /metrics, /advice, /healthz or /readyz".into())),
        }
    }

    async fn metrics(&self, gzip: bool, unsent: &Unsent) -> Result<Answer, Refusal> {
        let page =
            self.make(unsent, async move |it| it.scrape(gzip).await.map_err(not_made)).await?;
        let mut response = response(StatusCode::OK, EXPOSITION, page);
        response.headers_mut().insert(VARY, ACCEPT_ENCODING.into());
        if gzip {
            response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Ok(response)
    }

    async fn advice(&self, query: &str, unsent: &Unsent) -> Result<Answer, Refusal> {
        let question = Question::parse(query)?;
        Ok(response(
            StatusCode::OK,
            JSON,
            self.make(unsent, async |it| it.advise(question).await).await?,
        ))
    }

    /// One page at a time.
    async fn make(
        &self,
        unsent: &Unsent,
        make: impl AsyncFnOnce(Sources) -> Result<Vec<u8>, Refusal> + 'static,
    ) -> Result<Bytes, Refusal> {
        let alone = self.making.clone().lock_owned().await;
        let sources = self.sources.borrow().clone().ok_or_else(not_ready)?;
        // It keeps its turn to the end, even if its client goes away.
        let making = spawn_local(async move { (make(sources).await, alone).0 });
        let page = making.await.map_err(not_made)??;
        self.visitors.make_room(page.len());
        unsent.set(page.len());
        Ok(page.into())
    }
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let lists = headers.get_all(ACCEPT_ENCODING).into_iter().filter_map(|it| it.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|item| {
        let (coding, weight) = item.split_once(';').unwrap_or((item, ""));
        let weight = weight.split_once('=').and_then(|(_, it)| it.trim().parse::<f32>().ok());
        coding.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0)
    })
}

fn not_ready() -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping".into())
}

fn not_made(cause: impl std::fmt::Display) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("the page could not be made: {cause}"))
}

fn plain(status: StatusCode, line: &str) -> Answer {
    let mut response = response(status, PLAIN_TEXT, format!("{line}\n").into());
    // It may quote the request, which no browser is to take for HTML.
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn response(status: StatusCode, content_type: &'static str, body: Bytes) -> Answer {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
