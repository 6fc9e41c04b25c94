//! The HTTP routes: `/metrics`, `/healthz` and `/readyz`.

mod groups;
mod lag;
mod page;
mod scrape;

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::task::{spawn_blocking, spawn_local};

pub use self::scrape::Sources;

const MAX_CONNECTIONS: usize = 16;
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
    scraping: Mutex<()>,
}

pub async fn serve(listener: TcpListener, sources: watch::Receiver<Option<Sources>>) {
    let routes = Rc::new(Routes { sources, scraping: Mutex::default() });
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        let routes = routes.clone();
        spawn_local(async move {
            let service = service_fn(|request| routes.answer(request));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE).keep_alive(false);
            let connection = http.serve_connection(TokioIo::new(stream), service);
            let _ = tokio::time::timeout(CONNECTION_PATIENCE, connection).await;
            drop(place);
        });
    }
}

impl Routes {
    async fn answer(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let sources = self.sources.borrow().clone();
        let plain = |status, text: &'static str| response(status, PLAIN_TEXT, text.into());
        Ok(match (request.uri().path(), sources) {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                plain(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served\n")
            }
            ("/healthz", _) => plain(StatusCode::OK, "ok\n"),
            ("/readyz", Some(_)) => plain(StatusCode::OK, "ready\n"),
            ("/readyz" | "/metrics", None) => {
                plain(StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n")
            }
            ("/metrics", Some(sources)) => {
                let _alone = self.scraping.lock().await;
                let groups = lag::survey(&sources.inboxes, &sources.catalog).await;
                match spawn_blocking(move || sources.render(&groups)).await {
                    Ok(Ok(page)) => response(StatusCode::OK, EXPOSITION, page.into()),
                    _ => plain(StatusCode::INTERNAL_SERVER_ERROR, "the page could not be made\n"),
                }
            }
            _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"),
        })
    }
}

fn response(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
