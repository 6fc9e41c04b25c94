//! Lists the groups of a cluster. Every broker is asked, since each knows only those that it
//! coordinates.

use std::collections::BTreeMap;

use super::Admin;
use super::leaders::Led;
use crate::base::config::Endpoint;
use crate::client::brokers::Brokers;
use crate::client::group::describe_groups;
use crate::client::{ClientError, Result};
use crate::kafka::protocol::messages::groups::{ListGroupsRequest, ListedGroup};

const STATE_TOPIC: &str = "__consumer_offsets";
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
        let ask = async |brokers: &mut Brokers, broker: &Endpoint, led: &Led| {
            if !led.probe_ids.is_empty() {
                let probed = describe_groups(brokers, broker, led.probe_ids.clone()).await?;
                let mut errors = probed.into_values().filter_map(Result::err);
                errors.find(ClientError::is_retriable).map_or(Ok(()), Err)?;
            }
            add_groups(brokers, broker, &mut groups).await
        };
        let errors = self.ask_coordinators(STATE_TOPIC, ask).await;
        (groups, errors)
    }
}

async fn add_groups(
    brokers: &mut Brokers,
    broker: &Endpoint,
    groups: &mut BTreeMap<String, GroupListing>,
) -> Result<()> {
    let response = brokers.call(broker, &ListGroupsRequest::default()).await?;
    ClientError::check(response.error, None, || format!("the groups at {broker}"))?;
    for listed in response.groups.chunks(GROUPS_PER_DESCRIBE) {
        let ids = listed.iter().map(|listed| listed.group.clone()).collect();
        let mut described = describe_groups(brokers, broker, ids).await?;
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
