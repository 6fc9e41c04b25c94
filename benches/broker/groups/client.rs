//! A connection for one group, to a lone broker that is ready for it.

use sapwood::unstable::Connection;
use sapwood::unstable::messages::committed_offsets::*;
use sapwood::unstable::messages::find_coordinator::FindCoordinatorRequest;

use super::TOPIC;
use crate::Result;
use crate::session::{self, until};

pub struct Client {
    pub connection: Connection,
    pub group: String,
}

impl Client {
    pub async fn connect(address: &str, group: String) -> Result<Self> {
        let mut connection = session::connect(address).await?;
        // The first FindCoordinator makes the broker create the offsets topic.
        let request = FindCoordinatorRequest { keys: vec![group.clone()], ..Default::default() };
        until("a coordinator", async || {
            let response = connection.call(&request).await?;
            Ok((!response.coordinators[0].error.is_error()).then_some(()))
        })
        .await?;
        committed(&mut connection, std::slice::from_ref(&group)).await?;
        Ok(Self { connection, group })
    }
}

/// The first offset of each group that has one, in no order. Waits while the broker loads them.
pub async fn committed(
    connection: &mut Connection,
    groups: &[String],
) -> Result<Vec<(String, i64)>> {
    let query =
        |group: &String| CommitsQuery { group: group.clone(), topics: None, ..Default::default() };
    let request =
        OffsetFetchRequest { groups: groups.iter().map(query).collect(), ..Default::default() };
    let first = |found: CommittedGroup| {
        Some((found.group, found.topics.first()?.partitions.first()?.offset.0))
    };
    until("the groups to load", async || {
        let groups = connection.call(&request).await?.groups;
        match groups.iter().find(|group| group.error.is_error()) {
            Some(group) if group.error.is_retriable() => Ok(None),
            Some(group) => Err(format!("OffsetFetch failed with {}", group.error).into()),
            None => Ok(Some(groups.into_iter().filter_map(first).collect())),
        }
    })
    .await
}

pub async fn create_topic(address: &str, partitions: i32) -> Result<()> {
    let mut connection = session::connect(address).await?;
    session::create(&mut connection, TOPIC, partitions, &[]).await?;
    session::ends(&mut connection, TOPIC, partitions).await.map(drop)
}
