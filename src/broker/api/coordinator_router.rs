//! Routes a request to the coordinator of its group or transactional id, on whichever shard that
//! is.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::ready;
use std::marker::PhantomData;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::oneshot::{self, Receiver};
use tokio::task::yield_now;
use tokio::time::timeout;

use super::{Context, Response};
use crate::broker::shard::{Coordinator, TxnMessage, TxnResponse};
use crate::coordinator::{
    Claimant, CoordinatorContext, GroupCoordinator, Page, Reply, TransactionCoordinator,
    partition_of,
};
use crate::kafka::protocol::{ErrorCode, LongList, Request, RequestHeader, Wire};

/// A listing reads from this many coordinators at once. Each page waits for its coordinator's write.
const COORDINATORS_AT_ONCE: usize = 4;
/// A frame's length must fit an `i32`. This leaves room for the rest of the response.
const MAX_LIST_BYTES: usize = 15 << 27;

/// The answer to a request that is already queued at its coordinator, or has been refused.
pub struct PendingAnswer<T>(Result<Receiver<T>, ErrorCode>);

impl<T> PendingAnswer<T> {
    pub async fn answer(self) -> Result<T, ErrorCode> {
        self.0?.await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }
}

/// The way to one coordinator of kind `C`, for one request.
pub struct CoordinatorRouter<'a, C> {
    cx: &'a Context,
    /// The shard, and the coordinator's partition. With an error, the request is not sent.
    route: Result<(usize, i32), ErrorCode>,
    kind: PhantomData<C>,
}

impl<'a> CoordinatorRouter<'a, GroupCoordinator> {
    /// Refuses an empty group id, as Kafka does for most requests.
    pub fn for_group(cx: &'a Context, id: &str) -> Self {
        Self::new(cx, id).refuse_if(id.is_empty(), ErrorCode::INVALID_GROUP_ID)
    }
}

impl<'a> CoordinatorRouter<'a, TransactionCoordinator> {
    pub fn for_transaction(cx: &'a Context, id: &str) -> Self {
        Self::new(cx, id).refuse_if(id.is_empty(), ErrorCode::INVALID_REQUEST)
    }

    /// Sends the message that `build` makes for the coordinator's partition, and waits for the
    /// response.
    pub async fn send(self, build: impl FnOnce(i32) -> TxnMessage) -> TxnResponse {
        let (owner, partition) = self.route?;
        let response = self.cx.shard.send_message(owner, build(partition)).await;
        PendingAnswer(Ok(response)).answer().await?
    }
}

impl<'a, C: Coordinator> CoordinatorRouter<'a, C> {
    /// Until FindCoordinator has created the coordinators' topic, clients are sent back to that
    /// request.
    pub fn new(cx: &'a Context, id: &str) -> Self {
        Self::for_partition(cx, |partitions| partition_of(id, partitions))
    }

    /// `choose` picks the coordinator's partition, given how many there are.
    fn for_partition(cx: &'a Context, choose: impl FnOnce(usize) -> usize) -> Self {
        let route = cx.shard.catalog().topic(C::TOPIC).map(|topic| {
            let index = choose(topic.partitions.len());
            (cx.shard.owner(topic.partitions[index].placement), index as i32)
        });
        Self { cx, route: route.ok_or(ErrorCode::NOT_COORDINATOR), kind: PhantomData }
    }

    pub fn refuse_if(self, is_refused: bool, error: ErrorCode) -> Self {
        if is_refused { Self { route: Err(error), ..self } } else { self }
    }

    /// Queues a job whose result is the answer. That is sent once the job's changes are durable.
    pub async fn ask<T: Send + 'static>(
        self,
        job: impl FnOnce(&mut C, CoordinatorContext<'_>) -> T + Send + 'static,
    ) -> PendingAnswer<T> {
        self.post(|coordinator, context, reply| {
            let answer = job(coordinator, context);
            coordinator.outbox().reply(reply, answer);
        })
        .await
    }

    /// Queues a job that may keep the reply and answer later, as a JoinGroup does.
    pub async fn post<T: Send + 'static>(
        self,
        job: impl FnOnce(&mut C, CoordinatorContext<'_>, Reply<T>) + Send + 'static,
    ) -> PendingAnswer<T> {
        let (reply, answer) = oneshot::channel();
        if let Ok((owner, partition)) = self.route {
            let client = Claimant::new((self.cx.login.principal().as_str(), self.cx.peer));
            let job = move |coordinator: &mut C, cx: CoordinatorContext<'_>| {
                job(coordinator, CoordinatorContext { client, ..cx }, reply);
            };
            self.cx.shard.tell(owner, move |shard| C::all_on(shard).post(partition, job)).await;
        }
        PendingAnswer(self.route.map(|_| answer))
    }
}

/// Gives `take` the pages that `read` makes on every coordinator of a kind. `read` is told the id
/// after which each begins. The coordinators serve other requests in between. Returns how many were
/// unavailable, or took longer than `patience` for a page.
pub async fn read_pages<C: Coordinator, T: Send + 'static>(
    cx: &Context,
    patience: Duration,
    read: impl Fn(&C, CoordinatorContext<'_>, Option<&str>) -> Page<T> + Clone + Send + 'static,
    take: impl FnMut(Vec<T>),
) -> usize {
    let _permit = C::all_on(&cx.shard).admit_listing(&cx.shard.memory).await;
    let take = RefCell::new(take);
    let read_one = async |index: usize| {
        let mut after: Option<String> = None;
        loop {
            let read = read.clone();
            let router = CoordinatorRouter::<C>::for_partition(cx, |_| index);
            let asking = router.ask(move |owner, cx| read(owner, cx, after.as_deref()));
            let page = timeout(patience, async { asking.await.answer().await }).await.ok()?.ok()?;
            take.borrow_mut()(page.items);
            after = page.next;
            if after.is_none() {
                return Some(());
            }
            // If the coordinator is on this shard, nothing else makes the two wait for its clients.
            yield_now().await;
        }
    };
    let count = cx.shard.catalog().topic(C::TOPIC).map_or(0, |topic| topic.partitions.len());
    let outcomes = stream::iter(0..count).map(&read_one).buffer_unordered(COORDINATORS_AT_ONCE);
    outcomes.filter(|outcome| ready(outcome.is_none())).count().await
}

/// Makes the list of a response to `R` from every coordinator's pages, of which it keeps what
/// `is_shown`. It fails if any coordinator is unavailable, or if the list is larger than the broker's
/// whole memory. That can happen because ids take many times more in a list than while packed.
pub async fn list_all<R: Request, C: Coordinator, T: Wire + Send + 'static>(
    cx: &Context,
    version: i16,
    read: impl Fn(&C, CoordinatorContext<'_>, Option<&str>) -> Page<T> + Clone + Send + 'static,
    is_shown: impl Fn(&T) -> bool,
) -> Result<LongList, ErrorCode> {
    let max_bytes = cx.shard.memory.whole().min(MAX_LIST_BYTES);
    let mut list = Some(LongList::new::<R>(version));
    let mut charge = cx.shard.memory.responses.charge(0);
    let take = |mut items: Vec<T>| {
        let Some(growing) = &mut list else { return };
        items.retain(&is_shown);
        charge.grow(growing.extend(&items));
        if charge.bytes() > max_bytes {
            list = None;
            charge.resize(0);
        }
    };
    if read_pages(cx, Duration::MAX, read, take).await > 0 {
        return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
    }
    list.ok_or(ErrorCode::MESSAGE_TOO_LARGE)
}

/// Encodes a response with the list that [`list_all`] has made for it, if any.
pub fn encode_listing<R: Request>(
    header: RequestHeader,
    response: R::Response,
    list: Option<LongList>,
) -> Response {
    let Some(list) = list else { return Response::encode::<R>(header, &response) };
    Response { pieces: list.encode_in::<R>(header, &response).pieces, ..Response::default() }
}

/// Queues `job` for each query, at the coordinator of the id that `id_of` finds in it. An id is
/// asked about only once, since a short request could otherwise repeat a large answer.
pub async fn ask_each<C: Coordinator, Q: Send + 'static, T: Send + 'static>(
    cx: &Context,
    queries: Vec<Q>,
    id_of: fn(&Q) -> String,
    job: impl Fn(&mut C, CoordinatorContext<'_>, Q) -> T + Clone + Send + 'static,
) -> Vec<(String, PendingAnswer<T>)> {
    let mut seen = BTreeSet::new();
    let mut pending = Vec::new();
    for query in queries.into_iter().filter(|query| seen.insert(id_of(query))) {
        let id = id_of(&query);
        let router = CoordinatorRouter::new(cx, &id);
        let job = job.clone();
        pending.push((id, router.ask(move |owner, context| job(owner, context, query)).await));
    }
    pending
}
