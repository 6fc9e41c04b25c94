//! Lists the groups of a cluster. Every broker is asked, since each knows only those that it
//! coordinates.

use std::collections::BTreeMap;

use super::Admin;
use crate::base::config::Endpoint;
use crate::client::brokers::endpoint_of;
use crate::client::group::describe_groups;
use crate::client::{ClientError, Result, retry};
use crate::kafka::protocol::messages::groups::{ListGroupsRequest, ListedGroup};

/// A description holds every member's subscription, so this bounds the size of a response.
const GROUPS_PER_DESCRIBE: usize = 100;

/// One row of the list of groups.
pub struct GroupListing {
    pub group_type: String,
    pub protocol_type: String,
    pub state: String,
    /// The number of members, or `None` for a group that cannot be described, such as a share
    /// group.
    pub members: Option<usize>,
}

impl Admin {
    /// Returns the groups by id, and the errors of the brokers whose groups are missing.
    pub async fn groups(&mut self) -> (BTreeMap<String, GroupListing>, Vec<ClientError>) {
        let mut groups = BTreeMap::new();
        let mut errors = Vec::new();
        let nodes = self.nodes.clone();
        for broker in nodes.iter().filter_map(|node| endpoint_of(node.node_id, &nodes)) {
            errors.extend(self.add_groups(&broker, &mut groups).await.err());
        }
        (groups, errors)
    }

    async fn add_groups(
        &mut self,
        broker: &Endpoint,
        groups: &mut BTreeMap<String, GroupListing>,
    ) -> Result<()> {
        for listed in self.list_groups(broker).await?.chunks(GROUPS_PER_DESCRIBE) {
            let ids = listed.iter().map(|listed| listed.group.clone()).collect();
            let mut described = describe_groups(&mut self.brokers, broker, ids).await?;
            for ListedGroup { group, protocol_type, state, group_type } in listed.iter().cloned() {
                let group_type = group_type.to_lowercase();
                let mut listing = GroupListing { group_type, protocol_type, state, members: None };
                // Older brokers list neither types nor states.
                if let Some(Ok(description)) = described.remove(&group) {
                    listing.group_type = description.group_type.into();
                    listing.state = description.state;
                    listing.members = Some(description.members.len());
                }
                groups.insert(group, listing);
            }
        }
        Ok(())
    }

    /// Sends ListGroups. It waits for a broker that is loading its groups, but not for one that is
    /// down.
    async fn list_groups(&mut self, broker: &Endpoint) -> Result<Vec<ListedGroup>> {
        let attempt = async || {
            // The connection's own error is the attempt's value, so that it is not retried.
            let response = self.brokers.call(broker, &ListGroupsRequest::default()).await;
            let code = response.as_ref().map(|response| response.error).unwrap_or_default();
            ClientError::check(code, None, || format!("the groups at {broker}")).map(|()| response)
        };
        Ok(retry(attempt).await??.groups)
    }
}
