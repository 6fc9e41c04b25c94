//! The way to the coordinator of a group or of a transactional id, on whichever shard it is.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::rc::Rc;

use tokio::sync::oneshot::{self, Receiver};

use super::Context;
use crate::broker::shard::{Coordinator, Inboxes, Shard};
use crate::coordinator::{CoordinatorContext, Groups, Reply, partition_of};
use crate::kafka::protocol::ErrorCode;

/// An answer to come. Polling it starts no work.
pub struct Pending<T>(Result<Receiver<T>, ErrorCode>);

impl<T> Pending<T> {
    pub async fn answer(self) -> Result<T, ErrorCode> {
        self.0?.await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }
}

pub struct CoordinatorRouter<'a, C> {
    cx: &'a Context,
    /// A shard, and a partition of the coordinators' topic.
    place: Result<(usize, i32), ErrorCode>,
    kind: PhantomData<C>,
}

impl<'a> CoordinatorRouter<'a, Groups> {
    /// For the requests that Kafka does not take for the group with an empty name.
    pub fn of_named(cx: &'a Context, group: &str) -> Self {
        Self::of(cx, group).unless(group.is_empty(), ErrorCode::INVALID_GROUP_ID)
    }
}

impl<'a, C: Coordinator> CoordinatorRouter<'a, C> {
    /// Until FindCoordinator has made the topic, clients are sent back to it.
    pub fn of(cx: &'a Context, name: &str) -> Self {
        let place = cx.shard.catalog().topic(C::TOPIC).map(|topic| {
            let index = partition_of(name, topic.partitions.len());
            (cx.shard.owner(topic.partitions[index].slot), index as i32)
        });
        Self { cx, place: place.ok_or(ErrorCode::NOT_COORDINATOR), kind: PhantomData }
    }

    pub fn unless(self, is_refused: bool, error: ErrorCode) -> Self {
        if is_refused { Self { place: Err(error), ..self } } else { self }
    }

    /// For a job that answers at once.
    pub async fn ask<T: Send + 'static>(
        self,
        job: impl FnOnce(&mut C, CoordinatorContext<'_>) -> T + Send + 'static,
    ) -> Pending<T> {
        self.post(|coordinator, scene, reply| {
            let answer = job(coordinator, scene);
            coordinator.outbox().reply(reply, answer);
        })
        .await
    }

    /// `then` runs on the coordinator's shard, as soon as what `job` has changed is durable.
    pub async fn ask_then<A: 'static, T: Send + 'static>(
        self,
        job: impl FnOnce(&mut C, CoordinatorContext<'_>) -> A + Send + 'static,
        then: impl FnOnce(&Rc<Shard>, A) -> T + Send + 'static,
    ) -> Pending<T> {
        self.send(|shard, partition, reply| {
            let own = shard.clone();
            C::all_on(shard).post(partition, |coordinator, scene| {
                let outcome = job(coordinator, scene);
                coordinator.outbox().then(move || drop(reply.send(then(&own, outcome))));
            });
        })
        .await
    }

    pub async fn post<T: Send + 'static>(
        self,
        job: impl FnOnce(&mut C, CoordinatorContext<'_>, Reply<T>) + Send + 'static,
    ) -> Pending<T> {
        self.send(|shard, partition, reply| {
            C::all_on(shard).post(partition, |coordinator, scene| job(coordinator, scene, reply));
        })
        .await
    }

    async fn send<T: Send + 'static>(
        self,
        job: impl FnOnce(&Rc<Shard>, i32, Reply<T>) + Send + 'static,
    ) -> Pending<T> {
        let (owner, partition) = match self.place {
            Ok(place) => place,
            Err(error) => return Pending(Err(error)),
        };
        let (reply, answer) = oneshot::channel();
        self.cx.shard.tell(owner, move |shard| job(shard, partition, reply)).await;
        Pending(Ok(answer))
    }
}

/// What every coordinator has to say, unless one of them is unavailable.
pub async fn ask_all<C: Coordinator, T: Send + 'static>(
    inboxes: &Inboxes,
    ask: impl Fn(&mut C, CoordinatorContext<'_>) -> Vec<T> + Clone + Send + 'static,
) -> Result<Vec<T>, ErrorCode> {
    let (mut all, unavailable) = (Vec::new(), ErrorCode::COORDINATOR_NOT_AVAILABLE);
    for shard in 0..inboxes.count() {
        for answer in inboxes.ask_coordinators(shard, ask.clone()).await.ok_or(unavailable)? {
            all.extend(answer.await.map_err(|_| unavailable)?);
        }
    }
    Ok(all)
}

/// Asks about each that is named, once: a short request could repeat a large answer.
pub async fn ask_each<C: Coordinator, Q: Send + 'static, T: Send + 'static>(
    cx: &Context,
    queries: impl Iterator<Item = (String, Q)>,
    job: fn(&mut C, CoordinatorContext<'_>, &str, Q) -> T,
) -> Answers<T> {
    let (mut seen, mut pending) = (BTreeSet::new(), Vec::new());
    for (name, query) in queries.filter(|(name, _)| seen.insert(name.clone())) {
        let (desk, own) = (CoordinatorRouter::of(cx, &name), name.clone());
        pending.push((name, desk.ask(move |it, scene| job(it, scene, &own, query)).await));
    }
    Answers(pending)
}

pub struct Answers<T>(Vec<(String, Pending<T>)>);

impl<T> Answers<T> {
    pub async fn map<R>(self, shape: impl Fn(String, Result<T, ErrorCode>) -> R) -> Vec<R> {
        let mut shaped = Vec::with_capacity(self.0.len());
        for (name, pending) in self.0 {
            shaped.push(shape(name, pending.answer().await));
        }
        shaped
    }
}
