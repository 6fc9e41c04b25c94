//! The protection of the HTTP routes: TLS, and a bearer token.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderMap};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;

use super::{HttpError, internal_error};
use crate::base::config::{
    BrokerConfig, ConfigEntry, ConfigError, DEFAULT_TOKEN_FILE, MetricsAccess, Origin,
};
use crate::disk::{DiskError, Volume};
use crate::security::scram::constant_time_eq;
use crate::security::tls::ReloadingAcceptor;
use crate::security::{Stream, random, read_secret};

/// The first byte of every TLS handshake, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;

pub struct Auth {
    pub tls: Option<ReloadingAcceptor>,
    /// The file that holds the token, or `None` if no token is needed.
    token_file: Option<ConfigEntry>,
}

impl Auth {
    /// Loads the certificates, and makes the default token file if that is needed and missing.
    /// `volume` is the data directory, and `is_exposed` says whether the port is bound beyond
    /// loopback.
    pub async fn load<E: From<ConfigError> + From<DiskError>>(
        config: &BrokerConfig,
        volume: &Volume,
        is_exposed: bool,
    ) -> Result<Self, E> {
        let needs_token = match config.security.metrics_access {
            MetricsAccess::Open => false,
            MetricsAccess::TokenBeyondLoopback => is_exposed,
            MetricsAccess::Token => true,
        };
        let token_file = needs_token.then(|| config.security.metrics_token_file.clone());
        if let Some(file) = &token_file {
            if file.origin == Origin::Default && !volume.exists(DEFAULT_TOKEN_FILE).await? {
                let token = URL_SAFE_NO_PAD.encode(random::<32>()) + "\n";
                volume.replace(DEFAULT_TOKEN_FILE, token.into()).await?;
            }
            read_secret(file)?;
            tracing::info!("scrapes, `top` and `advise` need the token in {:?}", file.value);
        }
        let tls = config.security.metrics_tls.as_ref().map(ReloadingAcceptor::load).transpose()?;
        Ok(Self { tls, token_file })
    }

    /// Makes the TLS handshake if the client begins one, and returns `None` if that fails. A plain
    /// connection is taken even with TLS on, since health probes do not know the settings.
    pub(super) async fn accept(&self, socket: TcpStream) -> Option<Stream> {
        let Some(tls) = &self.tls else { return Some(Stream::Plain(socket)) };
        let mut first = [0];
        socket.peek(&mut first).await.ok()?;
        if first != [TLS_HANDSHAKE] {
            return Some(Stream::Plain(socket));
        }
        tls.current().accept(socket).await.ok()
    }

    /// Checks that a request has the TLS and the token that the settings require. Every route calls
    /// for this but `/healthz` and `/readyz`.
    pub(super) async fn check(&self, has_tls: bool, headers: &HeaderMap) -> Result<(), HttpError> {
        if self.tls.is_some() && !has_tls {
            return Err((StatusCode::BAD_REQUEST, "this is served only over https://".into()));
        }
        let Some(file) = self.token_file.clone() else { return Ok(()) };
        let refusal = || {
            let why = "this needs the bearer token in sapwood.metrics.token.file, which by default \
                       is .sapwood/metrics.token in the data directory";
            (StatusCode::UNAUTHORIZED, why.into())
        };
        let header =
            headers.get(AUTHORIZATION).and_then(|text| text.to_str().ok()?.split_once(' '));
        let bearer = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let (_, shown) = bearer.ok_or_else(refusal)?;
        // The file is read for each request, so that a new token needs no restart.
        let token = spawn_blocking(move || read_secret(&file)).await.map_err(internal_error)?;
        let token = token.inspect_err(|error| tracing::warn!("{error}")).map_err(|_| refusal())?;
        let is_right = constant_time_eq(token.as_bytes(), shown.trim().as_bytes());
        if is_right { Ok(()) } else { Err(refusal()) }
    }
}
