//! One client connection, which is one task on one shard.
//!
//! The task runs two loops at once. [`read_requests`] reads each request and starts it, and
//! [`write_responses`] sends the answers. A [`ReplyQueue`] joins them, so many requests can be in
//! progress while the answers keep their order, as Kafka's protocol requires.

use std::future::pending;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::poll_immediate;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, SetOnce, watch};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::replies::ReplyQueue;
use super::requests::ReadError::{Disconnected, LargeBeforeLogin};
use super::requests::{ReadError, RequestReader};
use super::responses::{ResponseWriter, WriteError};
use super::revocation::{Credentials, Revoked};
use super::shared_stream::SharedStream;
use crate::base::config::BrokerConfig;
use crate::broker::api::{self, Caller, Context, Disconnect, PeerInfo, Reply, Services};
use crate::broker::shard::Shard;
use crate::security::quota::QuotaType;
use crate::security::{Stream, tls};

/// The memory of an idle connection: its task, its [`Context`] and its socket's registration.
const CONNECTION_BYTES: usize = 7 << 10;
/// What TLS adds to that, with a record that has been read in part.
const TLS_BYTES: usize = 20 << 10;

/// A connection on its way from the acceptor to its shard.
pub struct AcceptedConnection {
    pub socket: std::net::TcpStream,
    pub address: std::net::SocketAddr,
    /// On a TLS listener, its certificates as they are renewed.
    pub tls: Option<watch::Receiver<tls::Acceptor>>,
    pub peer: PeerInfo,
    pub services: Services,
    /// Set when the broker is stopping, and no more requests are to be read.
    pub draining: Arc<SetOnce<()>>,
    /// Counts this connection against `max.connections` until it is dropped.
    pub _permit: OwnedSemaphorePermit,
}

/// Why a connection was closed. The text follows "closed the connection from ...:" in the log.
#[derive(Debug, thiserror::Error)]
enum CloseReason {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Request(#[from] Disconnect),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    Revoked(#[from] Revoked),
    #[error("its TLS handshake has failed: {0}")]
    Handshake(String),
    #[error("it has not logged in within sapwood.login.timeout.ms")]
    LoginTimeout,
}

/// Serves the connection until it closes, and logs the reason if that is unusual.
pub async fn serve(shard: Rc<Shard>, accepted: AcceptedConnection) {
    let AcceptedConnection { socket, address, tls, mut peer, services, draining, .. } = accepted;
    // The permit stays behind in `accepted`, until this function returns.
    let Ok(socket) = TcpStream::from_std(socket) else { return };
    let login_deadline = Instant::now() + services.config.security.login_timeout;
    let config = services.config.clone();
    let listener = &config.listeners[peer.listener].name;
    let mut caller = Caller::at(peer.address);
    let tls_bytes = if tls.is_some() { TLS_BYTES } else { 0 };
    let _charge = shard.memory.connections.charge(CONNECTION_BYTES + tls_bytes);
    let served = async {
        let (stream, chain) = match tls {
            None => (Stream::Plain(socket), None),
            Some(tls) => {
                let handshake = tls_handshake(tls, socket, &mut peer, &services.config);
                let outcome = tokio::select! {
                    outcome = Box::pin(timeout_at(login_deadline, handshake)) => outcome,
                    _ = draining.wait() => return Ok(()),
                };
                let failures = &shard.stats.failed_handshakes;
                let count = |why: &CloseReason| failures.add(u64::from(!why.is_routine()));
                outcome.unwrap_or(Err(CloseReason::LoginTimeout)).inspect_err(count)?
            }
        };
        let credentials = Credentials { has_password: peer.sasl.is_some(), chain };
        let cx = Rc::new(Context::new(shard, services, peer));
        let stream = SharedStream(stream.into());
        let ended = serve_requests(&cx, &stream, login_deadline, credentials, &draining).await;
        // This tells a TLS client that nothing was cut off, if it takes no waiting.
        poll_immediate(stream.0.into_inner().shutdown()).await;
        if let Err(CloseReason::LoginTimeout | CloseReason::Read(LargeBeforeLogin(_))) = ended {
            cx.shard.stats.failed_logins.add(1);
        }
        caller = cx.caller();
        ended
    };
    if let Some(why) = served.await.err().filter(|why| !why.is_routine()) {
        caller.log_closing(address.port(), listener, why);
    }
}

impl CloseReason {
    /// Whether the client has simply gone or been idle, which is not worth a warning.
    fn is_routine(&self) -> bool {
        matches!(self, Self::Read(Disconnected) | Self::Write(WriteError::Disconnected(_)))
    }
}

/// Makes the TLS handshake, and updates `peer` with what that shows. Returns the stream, and the
/// client's certificates if it sent any.
async fn tls_handshake(
    mut renewals: watch::Receiver<tls::Acceptor>,
    socket: TcpStream,
    peer: &mut PeerInfo,
    config: &BrokerConfig,
) -> Result<(Stream, Option<tls::ClientChain>), CloseReason> {
    let tls = renewals.borrow_and_update().clone();
    let stream = tls.accept(socket).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => CloseReason::Handshake(error.to_string()),
        // The client has just gone away, as a load balancer's probe does.
        _ => Disconnected.into(),
    })?;
    if peer.sasl.is_none() {
        peer.principal = tls.principal(&stream).map_err(CloseReason::Handshake)?;
    }
    // No host is set to be advertised, so the client would be told the address that it reached.
    // Prefer a name that the certificate is valid for.
    if config.listeners[peer.listener].advertise.host.is_empty()
        && let Ok(reached) = peer.advertised.host.parse()
        && let Some(name) = tls.name_for(reached, &stream)
    {
        peer.advertised.host = name;
    }
    let chain = tls::ClientChain::of(&stream, renewals);
    Ok((stream, chain))
}

/// Runs the reading and the writing loop, until both are done or the client loses its right to
/// stay.
async fn serve_requests(
    cx: &Rc<Context>,
    stream: &SharedStream,
    login_deadline: Instant,
    credentials: Credentials,
    draining: &SetOnce<()>,
) -> Result<(), CloseReason> {
    let replies = ReplyQueue::default();
    // Each future is pinned where it is made. The task would otherwise have room for it twice.
    let reading = pin!(async {
        let mut requests = RequestReader::new(stream, cx, &replies);
        let ended = tokio::select! {
            biased;
            ended = read_requests(cx, &mut requests, &replies) => ended,
            _ = draining.wait() => Ok(()),
        };
        replies.close();
        let _ = cx.closing.set(());
        // This is no error yet, since the requests that were read before a bad one are answered.
        Ok(ended)
    });
    let mut responses = ResponseWriter::new(stream, cx, &replies);
    let writing = pin!(write_responses(&replies, &mut responses));
    let can_be_revoked = credentials.can_be_revoked();
    let login_timeout = async {
        sleep_until(login_deadline).await;
        if cx.login.has_succeeded() { pending().await } else { Err(CloseReason::LoginTimeout) }
    };
    tokio::select! {
        biased;
        // This comes first, so that a client that is never short of requests cannot put it off.
        why = credentials.revoked(cx), if can_be_revoked => Err(why.into()),
        ended = async { tokio::try_join!(reading, writing)?.0 } => ended,
        timed_out = login_timeout, if !cx.login.has_succeeded() => timed_out,
    }
}

/// Reads requests and starts each. For a Produce, [`api::handle`] returns once the batches are on
/// their way to their partitions, and the reply that it returns waits for them to be durable.
async fn read_requests(
    cx: &Rc<Context>,
    requests: &mut RequestReader<'_>,
    replies: &ReplyQueue,
) -> Result<(), CloseReason> {
    loop {
        replies.room().await;
        if cx.login.has_failed() {
            return Ok(());
        }
        cx.wait_for_quota(QuotaType::Produce).await;
        let frame = requests.next().await?;
        replies.push(api::handle(cx, frame).await?);
    }
}

/// Awaits each reply in order, and sends its response. Responses are buffered for as long as the
/// next is ready at once, so the acknowledgements of one group commit go out in one write.
async fn write_responses(
    replies: &ReplyQueue,
    responses: &mut ResponseWriter<'_>,
) -> Result<(), CloseReason> {
    loop {
        if replies.is_empty() || responses.is_full() {
            responses.flush().await?;
        }
        let Some(Reply { response: mut reply, only_waits, arrival, .. }) = replies.pop().await
        else {
            return Ok(());
        };
        // Polling any other reply starts its work, which must not then wait for a slow flush.
        let ready = if only_waits { poll_immediate(&mut reply).await } else { None };
        let mut response = match ready {
            Some(response) => response,
            None => {
                responses.flush().await?;
                reply.await
            }
        };
        replies.note_answered();
        let reason = response.disconnect.take();
        responses.push(arrival, response);
        if let Some(reason) = reason {
            // The reason is logged even if the client has gone by now.
            let _ = responses.flush().await;
            return Err(reason.into());
        }
    }
}

#[test]
fn an_idle_connection_takes_no_more_than_it_is_charged() {
    fn size_of_task<F>(_: fn(Rc<Shard>, AcceptedConnection) -> F) -> usize {
        size_of::<F>()
    }
    let parts =
        [size_of_task(serve), size_of::<Context>(), size_of::<crate::broker::shard::Client>()];
    assert!(parts.iter().sum::<usize>() <= CONNECTION_BYTES, "{parts:?}");
}
