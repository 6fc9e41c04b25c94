//! A producer's connections, one to each leader, each with several requests in flight. A leader
//! that is slow or gone holds up no other.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::io::ErrorKind;
use std::task::{Context, Poll};

use futures_util::FutureExt;

use super::pending::Fate;
use super::queue::Answer;
use super::request::{Outgoing, judge};
use crate::base::config::Endpoint;
use crate::client::{ClientError, Pending, Pipeline, Result, Security};
use crate::kafka::protocol::messages::produce::ProduceResponse;

pub struct Links {
    security: Security,
    by_leader: HashMap<Endpoint, Link>,
}

/// A request moves from `unsent` to `sent`. Each list has the oldest first.
struct Link {
    pipeline: Pipeline,
    unsent: VecDeque<Outgoing>,
    sent: VecDeque<Pending<ProduceResponse>>,
    /// The partitions of each request in `sent`, and then of each in `unsent`.
    partitions: VecDeque<Vec<i32>>,
}

impl Links {
    pub fn new(security: Security) -> Self {
        Self { security, by_leader: HashMap::new() }
    }

    /// How many requests for this leader await their response.
    pub fn unanswered(&self, leader: &Endpoint) -> usize {
        self.by_leader.get(leader).map_or(0, |link| link.partitions.len())
    }

    /// Queues a request that has a batch for each of these partitions.
    pub fn send(&mut self, leader: &Endpoint, indexes: Vec<i32>, request: Outgoing) {
        let link = self.by_leader.entry(leader.clone()).or_insert_with(|| Link {
            pipeline: Pipeline::new(leader, &self.security),
            unsent: VecDeque::new(),
            sent: VecDeque::new(),
            partitions: VecDeque::new(),
        });
        link.unsent.push_back(request);
        link.partitions.push_back(indexes);
    }

    /// Waits for a response or a broken connection, and returns an answer for each batch concerned,
    /// in the order of sending. Nothing is lost if the future is dropped.
    pub async fn next_answers(&mut self) -> Vec<(i32, Answer)> {
        let (leader, response) = poll_fn(|context| {
            for (leader, link) in &mut self.by_leader {
                if let Poll::Ready(response) = link.poll_response(context) {
                    return Poll::Ready((leader.clone(), response));
                }
            }
            Poll::Pending
        })
        .await;
        match response {
            Ok(response) => self.answers_in(&leader, response),
            Err(error) => self.close(&leader, &error),
        }
    }

    fn answers_in(&mut self, leader: &Endpoint, response: ProduceResponse) -> Vec<(i32, Answer)> {
        let link = self.by_leader.get_mut(leader).expect("a link has answered");
        link.sent.pop_front();
        let indexes = link.partitions.pop_front().expect("a response has a request");
        let parts = response.topics.into_iter().flat_map(|topic| topic.partitions);
        let mut parts: HashMap<_, _> = parts.map(|part| (part.index, part)).collect();
        indexes.into_iter().map(|index| (index, judge(index, parts.remove(&index)))).collect()
    }

    fn close(&mut self, leader: &Endpoint, error: &ClientError) -> Vec<(i32, Answer)> {
        let link = self.by_leader.remove(leader).expect("a link has failed");
        let never_connected = matches!(
            error,
            ClientError::Unreachable { cause, .. } if cause.kind() == ErrorKind::ConnectionRefused
        );
        let may_have_arrived = if never_connected { 0 } else { link.sent.len() };
        let mut answers = Vec::new();
        for (place, indexes) in link.partitions.into_iter().enumerate() {
            let fate = if place < may_have_arrived { Fate::InDoubt } else { Fate::Unwritten };
            let failed = |index| (index, Answer::Failed { error: error.clone(), fate });
            answers.extend(indexes.into_iter().map(failed));
        }
        answers
    }
}

impl Link {
    /// Sends the requests that are ready, and polls for the oldest response.
    fn poll_response(&mut self, context: &mut Context<'_>) -> Poll<Result<ProduceResponse>> {
        while let Some(Poll::Ready(request)) =
            self.unsent.front_mut().map(|outgoing| outgoing.poll_unpin(context))
        {
            self.unsent.pop_front();
            self.sent.push_back(self.pipeline.send(request));
        }
        self.sent.front_mut().map_or(Poll::Pending, |response| response.poll_unpin(context))
    }
}
