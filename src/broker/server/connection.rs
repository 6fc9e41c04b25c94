//! One client connection. Many requests are in progress at once, and are answered in order.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::poll_immediate;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, SetOnce, watch};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::half::Half;
use super::replies::Replies;
use super::requests::{ReadError, Requests};
use super::responses::Responses;
use super::revocation::{Grounds, Revoked};
use crate::base::config::BrokerConfig;
use crate::broker::api::{self, Context, Hangup, Peer, Reply, Services};
use crate::broker::shard::Shard;
use crate::security::quota::Traffic;
use crate::security::{Stream, Users, tls};

/// A connection on its way from the acceptor to its shard.
pub struct Handover {
    pub socket: std::net::TcpStream,
    pub address: std::net::SocketAddr,
    /// The listener's certificates, as they are renewed.
    pub tls: Option<watch::Receiver<tls::Acceptor>>,
    /// On a SASL listener.
    pub users: Option<watch::Receiver<Arc<Users>>>,
    pub peer: Peer,
    pub services: Services,
    pub draining: Arc<SetOnce<()>>,
    pub place: OwnedSemaphorePermit,
}

#[derive(Debug, thiserror::Error)]
enum Ending {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Hangup(#[from] Hangup),
    #[error(transparent)]
    Write(#[from] io::Error),
    #[error(transparent)]
    Revoked(#[from] Revoked),
    #[error("its TLS handshake has failed: {0}")]
    Handshake(String),
    #[error("it has not logged in within sapwood.login.timeout.ms")]
    Late,
}

pub async fn serve(shard: Rc<Shard>, handover: Handover) {
    let Handover { socket, address, tls, users, mut peer, services, draining, place: _place } =
        handover;
    let Ok(socket) = TcpStream::from_std(socket) else { return };
    let log_in_by = Instant::now() + services.config.security.login_timeout;
    let served = async {
        let (stream, chain) = match tls {
            None => (Stream::Plain(socket), None),
            Some(tls) => {
                let shaking = shake_hands(tls, socket, &mut peer, &services.config);
                let shaken = tokio::select! {
                    shaken = Box::pin(timeout_at(log_in_by, shaking)) => shaken,
                    _ = draining.wait() => return Ok(()),
                };
                let count =
                    |why: &Ending| shard.stats.failed_handshakes.add(u64::from(!why.is_ordinary()));
                shaken.unwrap_or(Err(Ending::Late)).inspect_err(count)?
            }
        };
        let (cx, stream) = (Rc::new(Context::new(shard, services, peer)), RefCell::new(stream));
        let ended =
            converse(&cx, Half(&stream), log_in_by, Grounds { users, chain }, &draining).await;
        // Tells a TLS client that nothing was cut off, if that takes no waiting.
        poll_immediate(stream.into_inner().shutdown()).await;
        if matches!(ended, Err(Ending::Late | Ending::Read(ReadError::LargeBeforeLogin(_)))) {
            cx.shard.stats.failed_logins.add(1);
        }
        ended
    };
    match served.await {
        Err(why) if !why.is_ordinary() => {
            tracing::warn!("closed the connection from {address}: {why}")
        }
        _ => {}
    }
}

impl Ending {
    fn is_ordinary(&self) -> bool {
        match self {
            Self::Write(error) => error.kind() != io::ErrorKind::TimedOut,
            _ => matches!(self, Self::Read(ReadError::Gone)),
        }
    }
}

async fn shake_hands(
    mut renewals: watch::Receiver<tls::Acceptor>,
    socket: TcpStream,
    peer: &mut Peer,
    config: &BrokerConfig,
) -> Result<(Stream, Option<tls::ClientChain>), Ending> {
    let tls = renewals.borrow_and_update().clone();
    let stream = tls.accept(socket).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => Ending::Handshake(error.to_string()),
        // Such as a load balancer's probe.
        _ => ReadError::Gone.into(),
    })?;
    if peer.sasl.is_none() {
        peer.principal = tls.principal(&stream).map_err(Ending::Handshake)?;
    }
    // No host is set to be advertised, so it is the address that the client reached.
    if config.listeners[peer.listener].advertise.host.is_empty()
        && let Ok(reached) = peer.advertised.host.parse()
        && let Some(name) = tls.name_for(reached, &stream)
    {
        peer.advertised.host = name;
    }
    let chain = tls::ClientChain::of(&stream, renewals);
    Ok((stream, chain))
}

async fn converse(
    cx: &Rc<Context>,
    stream: Half<'_>,
    log_in_by: Instant,
    grounds: Grounds,
    draining: &SetOnce<()>,
) -> Result<(), Ending> {
    let (replies, unanswered) = (Replies::default(), Cell::new(0));

    let requests = Requests::new(stream, cx, &unanswered);
    let reading = async {
        let ended = tokio::select! {
            biased;
            ended = read(cx, requests, &replies, &unanswered) => ended,
            _ = draining.wait() => Ok(()),
        };
        // What was read before a bad request is still answered, unless that keeps memory from others.
        replies.close();
        let _ = cx.ending.set(());
        match ended {
            Err(why @ Ending::Read(ReadError::CrowdedOut)) => Err(why),
            ended => Ok(ended),
        }
    };
    let answering = answer(&replies, Responses::new(stream, cx), &unanswered);
    let overdue = async {
        sleep_until(log_in_by).await;
        if cx.login.has_succeeded() { std::future::pending().await } else { Err(Ending::Late) }
    };
    let can_be_revoked = grounds.can_be_revoked();
    tokio::select! {
        biased;
        // First, so that a client that is never short of requests does not put it off.
        why = grounds.revoked(cx), if can_be_revoked => Err(why.into()),
        ended = async { tokio::try_join!(reading, answering)?.0 } => ended,
        late = overdue, if !cx.login.has_succeeded() => late,
    }
}

async fn read(
    cx: &Rc<Context>,
    mut requests: Requests<'_>,
    replies: &Replies,
    unanswered: &Cell<usize>,
) -> Result<(), Ending> {
    loop {
        replies.room().await;
        if cx.login.has_failed() {
            return Ok(());
        }
        cx.throttle.wait(cx, Traffic::Produce).await;
        let reply = api::handle(cx, requests.next().await?).await?;
        let keeps_its_frame = !reply.only_waits;
        replies.push(reply);
        unanswered.update(|count| count + 1);
        if keeps_its_frame {
            requests.see_last_begun().await?;
        }
    }
}

/// Acknowledgements that are ready together go out in one write.
async fn answer(
    replies: &Replies,
    mut responses: Responses<'_>,
    unanswered: &Cell<usize>,
) -> Result<(), Ending> {
    loop {
        if replies.is_empty() || responses.is_full() {
            responses.flush().await?;
        }
        let Some(Reply { response: mut reply, only_waits, arrival }) = replies.pop().await else {
            return Ok(());
        };
        let ready = if only_waits { poll_immediate(&mut reply).await } else { None };
        let mut response = match ready {
            Some(response) => response,
            None => {
                responses.flush().await?;
                reply.await
            }
        };
        unanswered.update(|count| count - 1);
        let hangup = response.hangup.take();
        responses.push(arrival, response);
        if let Some(hangup) = hangup {
            // A client that has gone by now does not keep the reason out of the log.
            let _ = responses.flush().await;
            return Err(hangup.into());
        }
    }
}
