//! Clients that each commit one offset at a time, for a group of their own, and wait for the answer.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use sapwood::unstable::messages::committed_offsets::*;
use sapwood::unstable::{Connection, Offset};

use super::TOPIC;
use super::client::{self, Client};
use crate::Result;
use crate::closed_loop::{self, Rate};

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

    /// Commits until there have been `total` commits in all, earlier calls included.
    pub async fn commit_up_to(&mut self, total: u64) -> Result<Rate> {
        let each = (total / self.offsets.len() as u64) as i64;
        self.commit_while(|offset| offset < each).await
    }

    pub async fn verify(&mut self) -> Result<()> {
        verify(&mut self.connections[0], &self.offsets).await
    }

    /// Like `verify`, but over one new connection.
    pub async fn verify_at(&self, address: &str) -> Result<()> {
        verify(&mut crate::session::connect(address).await?, &self.offsets).await
    }

    async fn commit_while(&mut self, goes_on: impl Fn(i64) -> bool) -> Result<Rate> {
        let committers = self.connections.iter_mut().zip(&mut self.offsets);
        let commit =
            async |(connection, (group, offset)): &mut (&mut Connection, (&String, &mut i64))| {
                **offset += 1;
                let partitions =
                    vec![PartitionCommit { offset: Offset(**offset), ..Default::default() }];
                let topics = vec![TopicCommit { name: TOPIC.into(), partitions }];
                let request =
                    OffsetCommitRequest { group: group.to_string(), topics, ..Default::default() };
                let error = connection.call(&request).await?.topics[0].partitions[0].error;
                if error.is_error() {
                    Err(format!("a commit failed with {error}").into())
                } else {
                    Ok(())
                }
            };
        closed_loop::run(committers, |(_, (_, offset))| goes_on(**offset), commit).await
    }
}

/// One OffsetFetch must give every group's last commit.
async fn verify(connection: &mut Connection, offsets: &BTreeMap<String, i64>) -> Result<()> {
    let groups: Vec<_> = offsets.keys().cloned().collect();
    if BTreeMap::from_iter(client::committed(connection, &groups).await?) == *offsets {
        Ok(())
    } else {
        Err("the broker does not hold the offsets that it acknowledged".into())
    }
}
