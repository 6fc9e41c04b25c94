//! One client connection. Many requests are in progress at once, and are answered in order.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::poll_immediate;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, SetOnce, mpsc};

use super::requests::{ReadError, Requests};
use super::responses::Responses;
use crate::api::{self, Context, Hangup, Reply, Response};
use crate::catalog::Catalog;
use crate::config::{BrokerConfig, Endpoint};
use crate::shard::Shard;

const MAX_REQUESTS_IN_PROGRESS: usize = 256;

/// A connection on its way from the acceptor to its shard.
pub struct Handover {
    pub stream: std::net::TcpStream,
    pub advertised: Endpoint,
    pub config: Arc<BrokerConfig>,
    pub catalog: Catalog,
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
    Write(#[from] std::io::Error),
}

pub async fn serve(shard: Rc<Shard>, handover: Handover) {
    let Handover { stream, advertised, config, catalog, draining, place: _place } = handover;
    let Ok(mut stream) = TcpStream::from_std(stream) else { return };
    let Ok(peer) = stream.peer_addr() else { return };
    let cx =
        Rc::new(Context::new(shard, (config, catalog), (peer.ip().to_canonical(), advertised)));
    let (input, output) = stream.split();
    let (queue, replies) = mpsc::channel(MAX_REQUESTS_IN_PROGRESS);
    let unanswered = Cell::new(0);

    let requests = Requests::new(input, &cx, &unanswered);
    let reading = async {
        let ended = tokio::select! {
            biased;
            ended = read(&cx, requests, queue, &unanswered) => ended,
            _ = draining.wait() => Ok(()),
        };
        // What was read before a bad request is still answered, unless that keeps memory from others.
        let _ = cx.ending.set(());
        match ended {
            Err(why @ Ending::Read(ReadError::CrowdedOut)) => Err(why),
            ended => Ok(ended),
        }
    };
    let answering = answer(replies, Responses::new(output, &cx), &unanswered);
    match tokio::try_join!(reading, answering).and_then(|(ended, ())| ended) {
        Ok(()) | Err(Ending::Read(ReadError::Gone)) => {}
        Err(Ending::Write(error)) if error.kind() != std::io::ErrorKind::TimedOut => {}
        Err(why) => tracing::warn!("closed the connection from {peer}: {why}"),
    }
}

async fn read(
    cx: &Rc<Context>,
    mut requests: Requests<'_>,
    queue: mpsc::Sender<Reply>,
    unanswered: &Cell<usize>,
) -> Result<(), Ending> {
    while let Ok(slot) = queue.reserve().await {
        let reply = api::handle(cx, requests.next().await?).await?;
        let keeps_its_frame = !reply.only_waits;
        slot.send(reply);
        unanswered.update(|count| count + 1);
        if keeps_its_frame {
            requests.see_last_begun().await?;
        }
    }
    Ok(())
}

/// Acknowledgements that are ready together go out in one write.
async fn answer(
    mut replies: mpsc::Receiver<Reply>,
    mut responses: Responses<'_>,
    unanswered: &Cell<usize>,
) -> Result<(), Ending> {
    loop {
        if replies.is_empty() || responses.is_full() {
            responses.flush().await?;
        }
        let Some(Reply { response: mut reply, only_waits, arrival }) = replies.recv().await else {
            return Ok(());
        };
        let ready = if only_waits { poll_immediate(&mut reply).await } else { None };
        let response = match ready {
            Some(response) => response,
            None => {
                responses.flush().await?;
                reply.await
            }
        };
        unanswered.update(|count| count - 1);
        match response {
            Ok(response) => responses.push(arrival, response),
            Err(hangup) => {
                if let Hangup::UnacknowledgedFailure(error) = hangup {
                    responses
                        .push(arrival, Response { errors: vec![error], ..Response::default() });
                }
                return responses.flush().await.map(|()| Err(hangup.into()))?;
            }
        }
    }
}
