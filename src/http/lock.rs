//! What guards the routes: TLS, and a bearer token.

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderMap};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;

use super::{Refusal, not_made};
use crate::config::{ConfigError, Given, SecurityConfig};
use crate::security::scram::are_equal;
use crate::security::tls::Renewing;
use crate::security::{Stream, read_secret};

pub struct Lock {
    pub tls: Option<Renewing>,
    token_file: Option<Given>,
}

impl Lock {
    pub fn load(config: &SecurityConfig) -> Result<Self, ConfigError> {
        config.metrics_token_file.as_ref().map(read_secret).transpose()?;
        let tls = config.metrics_tls.as_ref().map(Renewing::load).transpose()?;
        Ok(Self { tls, token_file: config.metrics_token_file.clone() })
    }

    pub(super) async fn open(&self, socket: TcpStream) -> Option<Stream> {
        match &self.tls {
            Some(tls) => tls.current().accept(socket).await.ok(),
            None => Some(Stream::Plain(socket)),
        }
    }

    pub(super) async fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(file) = self.token_file.clone() else { return Ok(()) };
        let refusal = || {
            (
                StatusCode::UNAUTHORIZED,
                "this needs the bearer token in sapwood.metrics.token.file".into(),
            )
        };
        let shown = headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
        let (_, shown) =
            shown.filter(|it| it.0.eq_ignore_ascii_case("bearer")).ok_or_else(refusal)?;
        let token = spawn_blocking(move || read_secret(&file)).await.map_err(not_made)?;
        let token = token.inspect_err(|error| tracing::warn!("{error}")).map_err(|_| refusal())?;
        if are_equal(token.as_bytes(), shown.trim().as_bytes()) { Ok(()) } else { Err(refusal()) }
    }
}
