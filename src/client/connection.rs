//! A connection to one broker. It negotiates TLS, versions and SASL when it opens, and then sends
//! each request in the newest version that both sides have.
//!
//! It knows when the broker's throttle time ends, and when it must log in again. `Pipeline` acts on
//! both for the commands.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use rustix::net::sockopt;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::race::first_success;
use super::socket::{MAX_FRAME_BYTES, Progress, Socket};
use super::{ClientError, Result, Security};
use crate::base::config::{Endpoint, SaslCredentials, SaslMechanism};
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{
    Api, DecodeError, Reader, Request, Wire, decode_response, encode_request,
};
use crate::security::Stream;
use crate::security::sasl::client::{ScramClient, plain};
use crate::security::sasl::new_nonce;

/// The longest that each step of opening may take: Java's `socket.connection.setup.timeout.ms`.
const SETUP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a broker may neither take nor send a byte while it owes a response: Java's
/// `request.timeout.ms`.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// JoinGroup and SyncGroup are answered when the rest of the group is ready. As in Java, they get
/// our rebalance timeout and five seconds.
const REBALANCE_REQUEST_TIMEOUT: Duration = Duration::from_secs(65);
/// Probes this frequent keep an idle connection open through a firewall.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
/// Kafka refuses to let a connection log in more often than this.
const MIN_LOGIN_INTERVAL: Duration = Duration::from_secs(1);
/// Later versions of OffsetCommit and OffsetFetch have topics' ids in place of their names.
const NEWEST_WITH_TOPIC_NAMES: i16 = 9;

pub struct Connection {
    broker: Endpoint,
    socket: Socket,
    login: Option<SaslCredentials>,
    /// The versions that the broker gave in its ApiVersions response.
    apis: Vec<ApiRange>,
    /// The correlation id of the last request sent.
    sent: i32,
    /// The correlation id of the last response received. Responses come in the order of requests.
    received: i32,
    /// When bytes last moved, or a request was sent while none was in flight.
    active_at: Instant,
    throttled_until: Instant,
    /// `None` unless the broker limits how long a login lasts (KIP-368).
    log_in_again_at: Option<Instant>,
}

impl Connection {
    /// Connects to the first of the broker's addresses that answers, and logs in.
    pub async fn open(broker: &Endpoint, security: &Security) -> Result<Self> {
        let resolving = setting_up(lookup_host((broker.host.as_str(), broker.port)));
        let unreachable = |cause| ClientError::unreachable(broker, cause);
        let addresses: Vec<_> = resolving.await.map_err(unreachable)?.collect();
        if addresses.is_empty() {
            return Err(unreachable(io::Error::other("its name has no address")));
        }
        let attempts: Vec<_> =
            addresses.into_iter().map(|address| Self::open_at(address, broker, security)).collect();
        // `localhost` has two addresses, and a broker often listens on only one of them.
        let has_answered = |error: &_| !matches!(error, ClientError::Unreachable { .. });
        let mut connection = first_success(attempts, has_answered).await?;
        connection.log_in().await?;
        Ok(connection)
    }

    async fn open_at(address: SocketAddr, broker: &Endpoint, security: &Security) -> Result<Self> {
        let unreachable = |cause| ClientError::unreachable(broker, cause);
        let stream = setting_up(TcpStream::connect(address)).await.map_err(unreachable)?;
        let _ = stream.set_nodelay(true);
        let _ = sockopt::set_socket_keepalive(&stream, true)
            .and(sockopt::set_tcp_keepidle(&stream, KEEPALIVE_INTERVAL))
            .and(sockopt::set_tcp_keepintvl(&stream, KEEPALIVE_INTERVAL));
        let stream = match &security.tls {
            None => Stream::Plain(stream),
            Some(tls) => setting_up(tls.connect(&broker.host, stream))
                .await
                .map_err(|cause| ClientError::of_handshake(broker, cause))?,
        };
        let mut connection = Self {
            broker: broker.clone(),
            socket: Socket::new(stream),
            login: security.login.clone(),
            // The first ApiVersions is sent in version 0, which every broker has.
            apis: vec![ApiRange { key: ApiVersionsRequest::API.key, ..Default::default() }],
            sent: 0,
            received: 0,
            active_at: Instant::now(),
            throttled_until: Instant::now(),
            log_in_again_at: None,
        };
        let request = ApiVersionsRequest::default();
        let response = timeout(SETUP_TIMEOUT, connection.call(&request)).await;
        connection.apis = response.map_err(|_| unreachable(no_answer()))??.apis;
        Ok(connection)
    }

    pub(super) fn broker(&self) -> &Endpoint {
        &self.broker
    }

    /// Gives up the stream, for a benchmark that encodes its own requests.
    pub fn into_stream(self) -> Stream {
        self.socket.into_stream()
    }

    /// Sends a request at once, and waits for its response. No other may be in flight.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.send(request)?;
        let frame = self.next_frame(Some(R::API)).await?;
        self.decode::<R>(frame)
    }

    /// Queues a request, which is written during [`Self::next_frame`]. It fails only if the broker
    /// lacks the request, which leaves the connection sound.
    pub(super) fn send<R: Request>(&mut self, request: &R) -> Result<()> {
        let version = self.version::<R>()?;
        if self.sent == self.received {
            self.active_at = Instant::now();
        }
        self.sent = self.sent.wrapping_add(1);
        self.socket.queue(encode_request(request, version, self.sent));
        Ok(())
    }

    /// Writes what is queued until a response has come. `awaited` is the oldest request in flight.
    /// Without one, this waits for the broker to close the connection. It is safe to cancel.
    pub(super) async fn next_frame(&mut self, awaited: Option<Api>) -> Result<Bytes> {
        loop {
            let progress = match awaited {
                None => self.socket.advance().await,
                Some(api) => {
                    let waited = timeout_of(api);
                    // A broker reads nothing from a connection that it is throttling.
                    let deadline = self.active_at.max(self.throttled_until) + waited;
                    timeout_at(deadline, self.socket.advance()).await.map_err(|_| {
                        ClientError::Silent { broker: self.broker.clone(), api: api.name, waited }
                    })?
                }
            };
            self.active_at = Instant::now();
            match progress.map_err(|cause| self.failure(cause))? {
                Progress::Partial => {}
                Progress::Frame(frame) => return Ok(frame),
                Progress::TooLong => return Err(self.malformed(DecodeError::BadLength)),
            }
        }
    }

    /// Decodes the response to the oldest request in flight, which must be an `R`.
    pub(super) fn decode<R: Request>(&mut self, frame: Bytes) -> Result<R::Response> {
        let mut reader = Reader::new(frame, MAX_FRAME_BYTES);
        let decoded = decode_response::<R>(&mut reader, self.version::<R>()?);
        let (id, response) = decoded.map_err(|cause| self.malformed(cause))?;
        if id != self.received.wrapping_add(1) {
            return Err(self.malformed(DecodeError::OutOfTurn));
        }
        self.received = id;
        let throttle_time = Duration::from_millis(response.throttle_time_ms().max(0) as u64);
        self.throttled_until = self.throttled_until.max(Instant::now() + throttle_time);
        Ok(response)
    }

    /// The error for a response that cannot be read.
    pub(super) fn malformed(&self, cause: DecodeError) -> ClientError {
        let broker = self.broker.clone();
        if self.received == 0 {
            ClientError::NotKafka { broker, cause }
        } else {
            ClientError::BadResponse { broker, cause }
        }
    }

    fn failure(&self, cause: io::Error) -> ClientError {
        match (self.received, cause.kind()) {
            // Under TLS 1.3, a refusal of our certificate shows only at the first read.
            (0, ErrorKind::InvalidData) => ClientError::of_handshake(&self.broker, cause),
            // A listener that wants SASL answers ApiVersions, and closes the connection at the next
            // request.
            (1, ErrorKind::UnexpectedEof) if self.login.is_none() => {
                ClientError::ClosedBeforeLogin(self.broker.clone())
            }
            _ => ClientError::unreachable(&self.broker, cause),
        }
    }

    /// Returns a future that ends with the broker's throttle time. It does not borrow `self`.
    pub(super) fn throttle_time(&self) -> impl Future<Output = ()> + use<> {
        sleep_until(self.throttled_until)
    }

    pub(super) fn is_throttled(&self) -> bool {
        Instant::now() < self.throttled_until
    }

    /// Whether [`Self::log_in`] must come before the next request.
    pub(super) fn must_log_in(&self) -> bool {
        self.log_in_again_at.is_some_and(|due| due <= Instant::now())
    }

    /// Logs in by PLAIN or SCRAM, if there are credentials. No request may be in flight.
    pub(super) async fn log_in(&mut self) -> Result<()> {
        let Some(login) = self.login.clone() else { return Ok(()) };
        self.sasl_handshake(login.mechanism).await?;
        let SaslMechanism::Scram(hash) = login.mechanism else {
            return self.sasl_authenticate(&login, plain(&login)).await.map(drop);
        };
        let scram = ScramClient::new(&login, hash, new_nonce());
        let server_first = self.sasl_authenticate(&login, scram.client_first()).await?;
        let (proof, expected) =
            scram.client_final(&server_first).ok_or(ClientError::BadServerProof)?;
        let server_final = self.sasl_authenticate(&login, proof).await?;
        if server_final.starts_with(expected.as_bytes()) {
            Ok(())
        } else {
            Err(ClientError::BadServerProof)
        }
    }

    async fn sasl_handshake(&mut self, mechanism: SaslMechanism) -> Result<()> {
        let name = mechanism.name();
        let response = self.call(&SaslHandshakeRequest { mechanism: name.into() }).await?;
        let offer = match &response.mechanisms[..] {
            [] => "this listener has no SASL".into(),
            offered => format!("it offers {}", offered.join(", ")),
        };
        ClientError::check(response.error, Some(offer), || name.into())
    }

    async fn sasl_authenticate(&mut self, login: &SaslCredentials, says: String) -> Result<Bytes> {
        let response = self.call(&SaslAuthenticateRequest { message: says.into() }).await?;
        let subject = || format!("user {:?}", login.user);
        ClientError::check(response.error, response.error_message, subject)?;
        // A broker checks the session when it comes to a request, which may be long after that was
        // sent. So the second half of the session is left to the requests in flight.
        let half = Duration::from_millis(response.session_ms.max(0) as u64) / 2;
        let due = Instant::now().checked_add(half.max(MIN_LOGIN_INTERVAL));
        self.log_in_again_at = due.filter(|_| response.session_ms > 0);
        Ok(response.message)
    }

    /// The newest version of `R` that both sides have. Brokers do not advertise sapwood's own
    /// requests, so those are always sent in the newest version.
    fn version<R: Request>(&self) -> Result<i16> {
        let ours = match R::API {
            OffsetCommitRequest::API | OffsetFetchRequest::API => NEWEST_WITH_TOPIC_NAMES,
            api => api.max_version,
        };
        let theirs = self.apis.iter().find(|api| api.key == R::API.key);
        match theirs.map(|api| (api.min_version, api.max_version.min(ours))) {
            None if !R::API.is_kafkas() => Ok(ours),
            Some((oldest, newest)) if oldest <= newest && R::API.supports(newest) => Ok(newest),
            _ => Err(ClientError::Unsupported { broker: self.broker.clone(), api: R::API.name }),
        }
    }
}

fn timeout_of(api: Api) -> Duration {
    match api {
        JoinGroupRequest::API | SyncGroupRequest::API => REBALANCE_REQUEST_TIMEOUT,
        _ => REQUEST_TIMEOUT,
    }
}

async fn setting_up<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(SETUP_TIMEOUT, step).await.map_err(|_| no_answer())?
}

fn no_answer() -> io::Error {
    let seconds = SETUP_TIMEOUT.as_secs();
    io::Error::new(ErrorKind::TimedOut, format!("no answer in {seconds} seconds"))
}
