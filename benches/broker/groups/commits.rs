//! Clients that each commit one offset at a time, for a group of their own, and wait for the answer.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use sapwood::unstable::Connection;
use sapwood::unstable::messages::commits::*;

use super::TOPIC;
use super::client::{self, Client};
use crate::Result;

pub struct Rate {
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

pub struct Committers {
    connections: Vec<Connection>,
    /// Each group's last acknowledged offset, which counts its commits.
    offsets: BTreeMap<String, i64>,
}

impl Committers {
    pub async fn connect(address: &str, count: usize) -> Result<Self> {
        let offsets = (0..count).map(|number| (format!("group-{number}"), 0)).collect();
        let mut committers = Self { connections: Vec::new(), offsets };
        committers.reconnect(address).await?;
        Ok(committers)
    }

    pub async fn reconnect(&mut self, address: &str) -> Result<()> {
        self.connections.clear();
        for group in self.offsets.keys() {
            self.connections.push(Client::connect(address, group.clone()).await?.connection);
        }
        Ok(())
    }

    pub async fn commit_for(&mut self, span: Duration) -> Result<Rate> {
        let until = Instant::now() + span;
        self.commit_while(|_| Instant::now() < until).await
    }

    /// Until there have been `total` commits since the first.
    pub async fn commit_up_to(&mut self, total: u64) -> Result<Rate> {
        let each = (total / self.offsets.len() as u64) as i64;
        self.commit_while(|offset| offset < each).await
    }

    pub async fn verify(&mut self) -> Result<()> {
        verify(&mut self.connections[0], &self.offsets).await
    }

    /// As `verify`, but over one new connection.
    pub async fn verify_at(&self, address: &str) -> Result<()> {
        verify(&mut Connection::open(&address.parse()?).await?, &self.offsets).await
    }

    async fn commit_while(&mut self, goes_on: impl Fn(i64) -> bool) -> Result<Rate> {
        let (micros, started) = (RefCell::new(Histogram::<u64>::new(3)?), Instant::now());
        let commit =
            async |(connection, (group, offset)): (&mut Connection, (&String, &mut i64))| {
                let topics =
                    vec![TopicCommit { name: TOPIC.into(), partitions: vec![Default::default()] }];
                let mut request =
                    CommitRequest { group: group.clone(), topics, ..Default::default() };
                while goes_on(*offset) {
                    request.topics[0].partitions[0].offset.0 = *offset + 1;
                    let sent = Instant::now();
                    let error = connection.call(&request).await?.topics[0].partitions[0].error;
                    if error.is_error() {
                        return Err(format!("a commit failed with {error}").into());
                    }
                    micros.borrow_mut().record(sent.elapsed().as_micros() as u64)?;
                    *offset += 1;
                }
                Result::Ok(())
            };
        try_join_all(self.connections.iter_mut().zip(&mut self.offsets).map(commit)).await?;
        let micros = micros.into_inner();
        Ok(Rate {
            per_second: micros.len() as f64 / started.elapsed().as_secs_f64(),
            p50_ms: micros.value_at_quantile(0.5) as f64 / 1e3,
            p99_ms: micros.value_at_quantile(0.99) as f64 / 1e3,
        })
    }
}

/// One OffsetFetch must give every group's last commit.
async fn verify(connection: &mut Connection, offsets: &BTreeMap<String, i64>) -> Result<()> {
    let groups: Vec<_> = offsets.keys().cloned().collect();
    match BTreeMap::from_iter(client::committed(connection, &groups).await?) == *offsets {
        true => Ok(()),
        false => Err("the broker does not hold the offsets that it acknowledged".into()),
    }
}
