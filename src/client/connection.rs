//! A connection to one broker. It negotiates TLS, versions and SASL when it opens, and then sends
//! each request in the newest version that both sides have.

use std::io::{self, ErrorKind, IoSlice};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use rustix::net::sockopt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{ClientError, Result, Security};
use crate::base::config::Endpoint;
use crate::base::config::{SaslCredentials, SaslMechanism};
use crate::kafka::protocol::messages::api_versions::{ApiRange, ApiVersionsRequest};
use crate::kafka::protocol::messages::classic_group::{JoinGroupRequest, SyncGroupRequest};
use crate::kafka::protocol::messages::sasl::*;
use crate::kafka::protocol::{Api, DecodeError, Reader, Request, decode_response, encode_request};
use crate::security::Stream;
use crate::security::sasl::client::{ScramClient, plain};
use crate::security::sasl::new_nonce;

/// The longest that any one connect, read or write may take.
const IO_TIMEOUT: Duration = Duration::from_secs(30);
/// These requests are answered when the rest of the group is ready, and its members choose how long
/// that may take. So they have no timeout, and TCP keepalive tells such a wait from a host that is
/// gone.
const UNTIMED_REQUESTS: [Api; 2] = [JoinGroupRequest::API, SyncGroupRequest::API];
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 256 << 20;

pub struct Connection {
    broker: Endpoint,
    stream: BufReader<Stream>,
    /// The versions that the broker gave in its ApiVersions response.
    apis: Vec<ApiRange>,
    /// The correlation id of the last request sent.
    sent: i32,
    /// The correlation id of the last response received. Responses come in the order of requests.
    received: i32,
}

impl Connection {
    pub async fn open(broker: &Endpoint, security: &Security) -> Result<Self> {
        let connecting = TcpStream::connect((broker.host.as_str(), broker.port));
        let stream = with_timeout(connecting).await.map_err(ClientError::of_io(broker))?;
        let _ = stream.set_nodelay(true);
        let _ = sockopt::set_socket_keepalive(&stream, true)
            .and(sockopt::set_tcp_keepidle(&stream, KEEPALIVE_INTERVAL))
            .and(sockopt::set_tcp_keepintvl(&stream, KEEPALIVE_INTERVAL));
        // The first ApiVersions is sent in version 0, which every broker has.
        let apis = vec![ApiRange { key: ApiVersionsRequest::API.key, ..Default::default() }];
        let stream = BufReader::new(match &security.tls {
            None => Stream::Plain(stream),
            Some(tls) => with_timeout(tls.connect(&broker.host, stream))
                .await
                .map_err(|cause| ClientError::Tls { broker: broker.clone(), cause })?,
        });
        let mut connection = Self { broker: broker.clone(), stream, apis, sent: 0, received: 0 };
        connection.apis = connection.call(&ApiVersionsRequest::default()).await?.apis;
        if let Some(login) = &security.login {
            log_in(&mut connection, login).await?;
        }
        Ok(connection)
    }

    /// Gives up the stream, for a benchmark that encodes its own requests.
    pub fn into_stream(self) -> Stream {
        self.stream.into_inner()
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.send(request).await?;
        self.receive::<R>().await
    }

    /// Sends a request without waiting for its response, so that several can be in flight.
    pub async fn send<R: Request>(&mut self, request: &R) -> Result<()> {
        self.sent = self.sent.wrapping_add(1);
        let pieces = encode_request(request, self.version::<R>()?, self.sent);
        let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
        let writing = async {
            let mut rest = &mut slices[..];
            while !rest.is_empty() {
                let written = self.stream.write_vectored(rest).await?;
                IoSlice::advance_slices(&mut rest, written);
            }
            self.stream.flush().await
        };
        with_timeout(writing).await.map_err(ClientError::of_io(&self.broker))
    }

    /// Waits for the response to the oldest request in flight, which must be an `R`.
    pub async fn receive<R: Request>(&mut self) -> Result<R::Response> {
        let version = self.version::<R>()?;
        let broker = &self.broker;
        let failed = ClientError::of_io(broker);
        let not_kafka = |cause| ClientError::NotKafka { broker: broker.clone(), cause };
        if UNTIMED_REQUESTS.contains(&R::API) {
            self.stream.fill_buf().await.map_err(&failed)?;
        }
        let len = match with_timeout(self.stream.read_u32()).await {
            // A listener that wants SASL answers ApiVersions, and closes the connection at the next
            // request.
            Err(cause) if self.received == 1 && cause.kind() == ErrorKind::UnexpectedEof => {
                return Err(ClientError::ClosedBeforeLogin(broker.clone()));
            }
            len => len.map_err(&failed)? as usize,
        };
        if len > MAX_RESPONSE_BYTES {
            return Err(not_kafka(DecodeError::BadLength));
        }
        let mut frame = Vec::with_capacity(len).limit(len);
        while frame.has_remaining_mut() {
            if with_timeout(self.stream.read_buf(&mut frame)).await.map_err(&failed)? == 0 {
                return Err(failed(ErrorKind::UnexpectedEof.into()));
            }
        }
        let mut reader = Reader::new(Bytes::from(frame.into_inner()), MAX_RESPONSE_BYTES);
        let (id, response) = decode_response::<R>(&mut reader, version).map_err(not_kafka)?;
        self.received = self.received.wrapping_add(1);
        if id == self.received { Ok(response) } else { Err(not_kafka(DecodeError::OutOfTurn)) }
    }

    /// The newest version of `R` that both sides have. Brokers do not advertise sapwood's own
    /// requests, so those are always sent in the newest version.
    fn version<R: Request>(&self) -> Result<i16> {
        let theirs = self.apis.iter().find(|api| api.key == R::API.key);
        let newest = theirs.map(|api| (api.min_version, api.max_version.min(R::API.max_version)));
        match newest {
            None if !R::API.is_kafkas() => Ok(R::API.max_version),
            Some((oldest, newest)) if oldest <= newest && R::API.supports(newest) => Ok(newest),
            _ => Err(ClientError::Unsupported { broker: self.broker.clone(), api: R::API.name }),
        }
    }
}

async fn with_timeout<T>(io: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(IO_TIMEOUT, io).await?
}

/// Logs in on a new connection with SaslHandshake and SaslAuthenticate, by PLAIN or SCRAM.
async fn log_in(connection: &mut Connection, login: &SaslCredentials) -> Result<()> {
    let mechanism = login.mechanism.name();
    let handshake = connection.call(&SaslHandshakeRequest { mechanism: mechanism.into() }).await?;
    let offer = match &handshake.mechanisms[..] {
        [] => "this listener has no SASL".into(),
        offered => format!("it offers {}", offered.join(", ")),
    };
    ClientError::check(handshake.error, Some(offer), || mechanism.into())?;

    let mut sasl_authenticate = async |message: String| {
        let answer = connection.call(&SaslAuthenticateRequest { message: message.into() }).await?;
        let subject = || format!("user {:?}", login.user);
        ClientError::check(answer.error, answer.error_message, subject).map(|()| answer.message)
    };
    let SaslMechanism::Scram(hash) = login.mechanism else {
        return sasl_authenticate(plain(login)).await.map(drop);
    };
    let scram = ScramClient::new(login, hash, new_nonce());
    let server_first = sasl_authenticate(scram.client_first()).await?;
    let (proof, expected) = scram.client_final(&server_first).ok_or(ClientError::BadServerProof)?;
    let server_final = sasl_authenticate(proof).await?;
    if server_final.starts_with(expected.as_bytes()) {
        Ok(())
    } else {
        Err(ClientError::BadServerProof)
    }
}
