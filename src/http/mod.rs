//! The HTTP routes: `/metrics`, `/healthz` and `/readyz`.

mod broker;
mod groups;
mod lag;
mod page;
mod partitions;
mod requests;
mod scrape;
mod visitors;

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, VARY,
};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_local;

pub use self::scrape::Sources;
use self::visitors::{Unsent, Visitors};

/// A client that is silent for this long gives up its place.
const HEADER_PATIENCE: Duration = Duration::from_secs(5);
/// One answer ends a connection, so this bounds a client that does not read it.
const CONNECTION_PATIENCE: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const EXPOSITION: &str = "text/plain; version=0.0.4; charset=utf-8";

struct Routes {
    /// `None` until recovery is done, and again during shutdown.
    sources: watch::Receiver<Option<Sources>>,
    scraping: Arc<Mutex<()>>,
    visitors: Visitors,
}

pub fn serve(
    listeners: impl Iterator<Item = TcpListener>,
    sources: watch::Receiver<Option<Sources>>,
) {
    let routes =
        Rc::new(Routes { sources, scraping: Arc::default(), visitors: Visitors::default() });
    listeners.for_each(|listener| drop(spawn_local(accept(listener, routes.clone()))));
}

async fn accept(listener: TcpListener, routes: Rc<Routes>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        let shared = routes.clone();
        routes.visitors.admit(|unsent| async move {
            let service = service_fn(|request| shared.answer(request, &unsent));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE).keep_alive(false);
            let connection = http.serve_connection(TokioIo::new(stream), service);
            let _ = tokio::time::timeout(CONNECTION_PATIENCE, connection).await;
        });
    }
}

impl Routes {
    async fn answer(
        &self,
        request: Request<Incoming>,
        unsent: &Unsent,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        Ok(match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                plain(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served\n")
            }
            "/healthz" => plain(StatusCode::OK, "ok\n"),
            "/readyz" if self.sources.borrow().is_some() => plain(StatusCode::OK, "ready\n"),
            "/readyz" => not_ready(),
            "/metrics" => self.metrics(accepts_gzip(request.headers()), unsent).await,
            _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"),
        })
    }

    async fn metrics(&self, gzip: bool, unsent: &Unsent) -> Response<Full<Bytes>> {
        let alone = self.scraping.clone().lock_owned().await;
        let Some(sources) = self.sources.borrow().clone() else { return not_ready() };
        // It keeps its turn to the end, even if its client goes away.
        let scraping = spawn_local(async move { (sources.scrape(gzip).await, alone).0 });
        let Ok(Ok(page)) = scraping.await else {
            return plain(StatusCode::INTERNAL_SERVER_ERROR, "the page could not be made\n");
        };
        self.visitors.make_room(page.len());
        unsent.set(page.len());
        let mut response = response(StatusCode::OK, EXPOSITION, page.into());
        response.headers_mut().insert(VARY, ACCEPT_ENCODING.into());
        if gzip {
            response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        response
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

fn not_ready() -> Response<Full<Bytes>> {
    plain(StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n")
}

fn plain(status: StatusCode, text: &'static str) -> Response<Full<Bytes>> {
    response(status, PLAIN_TEXT, text.into())
}

fn response(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
