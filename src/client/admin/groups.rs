//! Listing groups. Each broker knows only those that it coordinates.

use std::collections::BTreeMap;

use super::Admin;
use crate::base::config::Endpoint;
use crate::client::ClientError;
use crate::client::brokers::endpoint_of;
use crate::client::group::describe_each;
use crate::client::retry::Retries;
use crate::kafka::protocol::messages::groups::{ListGroupsRequest, ListedGroup};

/// A description holds every member's subscription, so this bounds the size of an answer.
const DESCRIBED_AT_ONCE: usize = 100;

pub struct Summary {
    pub group_type: String,
    pub protocol_type: String,
    pub state: String,
    /// `None` for a group that cannot be described, such as a share group.
    pub members: Option<usize>,
}

impl Admin {
    /// By id, with the errors of the brokers whose groups are missing.
    pub async fn groups(&mut self) -> (BTreeMap<String, Summary>, Vec<ClientError>) {
        let (mut groups, mut errors) = (BTreeMap::new(), Vec::new());
        let nodes = self.nodes.clone();
        for broker in nodes.iter().filter_map(|node| endpoint_of(node.node_id, &nodes)) {
            errors.extend(self.add_groups(&broker, &mut groups).await.err());
        }
        (groups, errors)
    }

    async fn add_groups(
        &mut self,
        broker: &Endpoint,
        groups: &mut BTreeMap<String, Summary>,
    ) -> Result<(), ClientError> {
        for listed in self.list_groups(broker).await?.chunks(DESCRIBED_AT_ONCE) {
            let ids = listed.iter().map(|it| it.group.clone()).collect();
            let mut described = describe_each(&mut self.brokers, broker, ids).await?;
            for ListedGroup { group, protocol_type, state, group_type } in listed.iter().cloned() {
                let summary = match described.remove(&group) {
                    // Older brokers list neither types nor states.
                    Some(Ok(it)) => Summary {
                        group_type: it.group_type.into(),
                        protocol_type,
                        state: it.state,
                        members: Some(it.members.len()),
                    },
                    _ => {
                        let group_type = group_type.to_lowercase();
                        Summary { group_type, protocol_type, state, members: None }
                    }
                };
                groups.insert(group, summary);
            }
        }
        Ok(())
    }

    /// Waits for a broker that is loading its groups, but not for one that is down.
    async fn list_groups(&mut self, broker: &Endpoint) -> Result<Vec<ListedGroup>, ClientError> {
        let mut retries = Retries::default();
        loop {
            let response = self.brokers.call(broker, &ListGroupsRequest::default()).await?;
            match ClientError::check(response.error, None, || format!("the groups at {broker}")) {
                Ok(()) => return Ok(response.groups),
                Err(error) => retries.pause(error).await?,
            }
        }
    }
}
