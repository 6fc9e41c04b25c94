//! Reads a page from a broker's HTTP listener.

use std::fmt;
use std::io::{Read, read_to_string};
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use flate2::read::GzDecoder;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::base::config::Endpoint;
use crate::security::Stream;
use crate::security::tls::Connector;

const DEFAULT_PORT: u16 = 9308;
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PAGE_BYTES: usize = 1 << 30;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The address of the listener that `--metrics-listen` opens.
#[derive(Clone)]
pub struct Url {
    endpoint: Endpoint,
    pub has_tls: bool,
}

/// A client of that listener. It opens a new connection for each page.
pub struct HttpClient {
    pub url: Url,
    pub tls: Option<Connector>,
    /// The bearer token to send, if any.
    pub token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    /// The broker at this URL answered 503, with this reason.
    #[error("the broker at {0} is not ready: {1}")]
    NotReady(String, String),
    /// The broker at this URL answered with a 4xx status, and this reason.
    #[error("{0} answers: {1}")]
    Refused(String, String),
    /// This URL gave no answer, or not one of sapwood's.
    #[error("cannot read {0}: {1}")]
    Failed(String, Cause),
}

impl HttpError {
    pub fn not_sapwood(url: &Url) -> Self {
        Self::Failed(url.to_string(), "it is not sapwood".into())
    }
}

impl FromStr for Url {
    type Err = &'static str;

    /// Accepts a URL as people paste it: with or without the scheme, the port and `/metrics`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let host = rest.trim_end_matches('/').trim_end_matches("/metrics");
        let endpoint =
            host.parse().or_else(|_| format!("{host}:{DEFAULT_PORT}").parse::<Endpoint>());
        let scheme = scheme.to_ascii_lowercase();
        match endpoint {
            Ok(endpoint) if !endpoint.host.is_empty() && matches!(&*scheme, "http" | "https") => {
                Ok(Self { endpoint, has_tls: scheme == "https" })
            }
            _ => Err("expected http://host:port, such as http://127.0.0.1:9308"),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.has_tls { "https" } else { "http" }, self.endpoint)
    }
}

impl Url {
    pub const DEFAULT: &str = "http://127.0.0.1:9308";

    pub fn is_loopback(&self) -> bool {
        let host = &self.endpoint.host;
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

impl HttpClient {
    /// Fetches `path`, which may have a query, and returns the page decompressed.
    pub async fn get(&self, path: &str) -> Result<String, HttpError> {
        let route = path.split('?').next().unwrap_or(path);
        let failed = |cause| HttpError::Failed(format!("{}{route}", self.url), cause);
        let exchange = timeout(TIMEOUT, self.exchange(path)).await;
        let exchange = exchange.unwrap_or_else(|_| Err(format!("no answer in {TIMEOUT:?}").into()));
        let (status, page) = exchange.map_err(failed)?;
        // The broker gives its reasons in one line of text. A longer page is some other server's.
        let reason = page.strip_suffix('\n').filter(|line| !line.contains(char::is_control));
        let url = self.url.to_string();
        match (status, reason.map(|line| line.trim_end().to_owned())) {
            (StatusCode::OK, _) => Ok(page),
            (StatusCode::SERVICE_UNAVAILABLE, Some(why)) => Err(HttpError::NotReady(url, why)),
            (_, Some(why)) if status.is_client_error() => Err(HttpError::Refused(url, why)),
            _ => Err(failed(format!("the answer was {status}").into())),
        }
    }

    async fn exchange(&self, path: &str) -> Result<(StatusCode, String), Cause> {
        let Endpoint { host, port } = &self.url.endpoint;
        let socket = TcpStream::connect((host.as_str(), *port)).await?;
        let stream = match &self.tls {
            Some(tls) => tls.connect(host, socket).await?,
            None => Stream::Plain(socket),
        };
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let mut request = Request::get(path).header(HOST, self.url.endpoint.to_string());
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.header(ACCEPT_ENCODING, "gzip").body(Empty::<Bytes>::new())?;
        let asking = async move {
            let (head, body) = sender.send_request(request).await?.into_parts();
            Ok::<_, Cause>((head, Limited::new(body, MAX_PAGE_BYTES).collect().await?.to_bytes()))
        };
        let (head, body) = tokio::join!(asking, connection).0?;
        let page = if head.headers.contains_key(CONTENT_ENCODING) {
            read_to_string(GzDecoder::new(&body[..]).take(MAX_PAGE_BYTES as u64))?
        } else {
            read_to_string(&body[..])?
        };
        Ok((head.status, page))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_taken_as_people_paste_it() {
        let pasted =
            ["http://db1:9308", " HTTP://db1:9308/metrics/ ", "db1:9308", "db1", "http://db1/"];
        for text in pasted {
            assert_eq!(text.parse::<Url>().unwrap().to_string(), "http://db1:9308", "{text}");
        }
        assert_eq!("[::1]".parse::<Url>().unwrap().to_string(), "http://[::1]:9308");
        for text in ["", "ftp://db1", "http://db1:port", "db1/other", "http://:9308", "a b"] {
            assert!(text.parse::<Url>().is_err(), "{text}");
        }
    }
}
