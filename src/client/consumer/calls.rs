//! A consumer's connections, one to each leader, each with at most one call in flight. A leader
//! that is slow or gone holds up no other.

use std::collections::HashMap;
use std::future::pending;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::survey::{Findings, Survey};
use crate::base::config::Endpoint;
use crate::client::{Pipeline, Result, Security};
use crate::kafka::protocol::messages::fetch::{FetchRequest, FetchResponse};

pub enum Call {
    Survey(Survey),
    Fetch(FetchRequest),
}

pub enum Reply {
    Survey(Findings),
    Fetch(FetchResponse),
}

struct Done {
    leader: Endpoint,
    indexes: Vec<i32>,
    result: Result<(Pipeline, Reply)>,
}

#[derive(Default)]
pub struct Calls {
    /// A leader has `None` while a call has its pipeline.
    pipelines: HashMap<Endpoint, Option<Pipeline>>,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, Done>>,
}

impl Calls {
    pub fn is_busy(&self, leader: &Endpoint) -> bool {
        matches!(self.pipelines.get(leader), Some(None))
    }

    /// Starts a call about these partitions. The leader must not be busy.
    pub fn start(&mut self, leader: Endpoint, security: &Security, indexes: Vec<i32>, call: Call) {
        let idle = self.pipelines.insert(leader.clone(), None).flatten();
        let pipeline = idle.unwrap_or_else(|| Pipeline::new(&leader, security));
        let calling = async move {
            let reply = match call {
                Call::Survey(survey) => survey.run(&pipeline).await.map(Reply::Survey),
                Call::Fetch(request) => pipeline.send(request).await.map(Reply::Fetch),
            };
            Done { leader, indexes, result: reply.map(|reply| (pipeline, reply)) }
        };
        self.in_flight.push(calling.boxed_local());
    }

    /// Waits for a call to end, and returns its partitions and its reply. Nothing is lost if the
    /// future is dropped.
    pub async fn next_reply(&mut self) -> (Vec<i32>, Result<Reply>) {
        let Some(Done { leader, indexes, result }) = self.in_flight.next().await else {
            return pending().await;
        };
        self.pipelines.remove(&leader);
        let reply = result.map(|(pipeline, reply)| {
            self.pipelines.insert(leader, Some(pipeline));
            reply
        });
        (indexes, reply)
    }

    /// Drops the calls in flight, and with them their connections.
    pub fn cancel(&mut self) {
        self.in_flight.clear();
        self.pipelines.retain(|_, pipeline| pipeline.is_some());
    }
}
