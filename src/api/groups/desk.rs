//! The way to a group's coordinator, on whichever shard it is.

use std::collections::BTreeSet;

use tokio::sync::oneshot::{self, Receiver};

use crate::api::Context;
use crate::catalog::OFFSETS_TOPIC;
use crate::coordinator::{Groups, Reply, Scene, partition_of};
use crate::protocol::ErrorCode;

/// An answer to come. Polling it starts no work.
pub struct Pending<T>(Result<Receiver<T>, ErrorCode>);

impl<T> Pending<T> {
    pub async fn answer(self) -> Result<T, ErrorCode> {
        self.0?.await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }
}

pub struct Desk<'a> {
    cx: &'a Context,
    /// A shard, and a partition of the offsets topic.
    place: Result<(usize, i32), ErrorCode>,
}

impl<'a> Desk<'a> {
    /// Until FindCoordinator has made the offsets topic, clients are sent back to it.
    pub fn of(cx: &'a Context, group: &str) -> Self {
        let place = cx.shard.catalog().topic(OFFSETS_TOPIC).map(|topic| {
            let index = partition_of(group, topic.partitions.len());
            (cx.shard.owner(topic.partitions[index].slot), index as i32)
        });
        Self { cx, place: place.ok_or(ErrorCode::NOT_COORDINATOR) }
    }

    /// For the requests that Kafka does not take for the group with an empty name.
    pub fn of_named(cx: &'a Context, group: &str) -> Self {
        Self::of(cx, group).unless(group.is_empty(), ErrorCode::INVALID_GROUP_ID)
    }

    pub fn unless(self, is_refused: bool, error: ErrorCode) -> Self {
        if is_refused { Self { place: Err(error), ..self } } else { self }
    }

    /// For a job that answers at once.
    pub async fn ask<T: Send + 'static>(
        self,
        job: impl FnOnce(&mut Groups, Scene<'_>) -> T + Send + 'static,
    ) -> Pending<T> {
        self.post(|groups, scene, reply| {
            let answer = job(groups, scene);
            groups.outbox.reply(reply, answer);
        })
        .await
    }

    pub async fn post<T: Send + 'static>(
        self,
        job: impl FnOnce(&mut Groups, Scene<'_>, Reply<T>) + Send + 'static,
    ) -> Pending<T> {
        let (owner, partition) = match self.place {
            Ok(place) => place,
            Err(error) => return Pending(Err(error)),
        };
        let (reply, answer) = oneshot::channel();
        let job = |groups: &mut Groups, scene: Scene<'_>| job(groups, scene, reply);
        self.cx.shard.tell(owner, move |shard| shard.coordinators.post(partition, job)).await;
        Pending(Ok(answer))
    }
}

/// Asks about each group that is named, once: a short request could repeat a large answer.
pub async fn ask_each<Q: Send + 'static, T: Send + 'static>(
    cx: &Context,
    queries: impl Iterator<Item = (String, Q)>,
    job: fn(&mut Groups, Scene<'_>, &str, Q) -> T,
) -> Answers<T> {
    let (mut seen, mut pending) = (BTreeSet::new(), Vec::new());
    for (group, query) in queries.filter(|(group, _)| seen.insert(group.clone())) {
        let (desk, name) = (Desk::of(cx, &group), group.clone());
        pending
            .push((group, desk.ask(move |groups, scene| job(groups, scene, &name, query)).await));
    }
    Answers(pending)
}

pub struct Answers<T>(Vec<(String, Pending<T>)>);

impl<T> Answers<T> {
    pub async fn map<R>(self, shape: impl Fn(String, Result<T, ErrorCode>) -> R) -> Vec<R> {
        let mut shaped = Vec::with_capacity(self.0.len());
        for (group, pending) in self.0 {
            shaped.push(shape(group, pending.answer().await));
        }
        shaped
    }
}
