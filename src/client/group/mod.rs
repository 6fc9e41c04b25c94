//! The requests about one group. Each goes to the group's coordinator, which is looked up again
//! after a retriable error, since it may have moved.

mod description;
mod member;
mod offsets;
mod range;

pub use self::description::GroupDescription;
pub(super) use self::description::describe_groups;
pub use self::member::Member;
pub use self::offsets::{Commit, TopicPartition};
use super::brokers::{Brokers, Target};
use super::{ClientError, Cluster, Result};
use crate::kafka::protocol::messages::find_coordinator::GROUP;
use crate::kafka::protocol::messages::groups::DeleteGroupsRequest;
use crate::kafka::protocol::{ErrorCode, Request};

pub struct Group {
    id: String,
    brokers: Brokers,
}

impl Group {
    /// Checks that the cluster can be reached. The group need not exist.
    pub async fn connect(cluster: Cluster, id: String) -> Result<Self> {
        let mut brokers = Brokers::new(cluster);
        brokers.metadata(Some(&[]), false).await?;
        Ok(Self { id, brokers })
    }

    /// Deletes the group, with all of its offsets.
    pub async fn delete_groups(&mut self) -> Result<()> {
        let request = DeleteGroupsRequest { groups: vec![self.id.clone()] };
        self.delete(&request, |response| first_error(&response.groups, |group| group.error)).await
    }

    /// As [`Self::call`], for a request after which the group may be gone. That is no error if an
    /// earlier try may be the cause.
    async fn delete<R: Request>(
        &mut self,
        request: &R,
        error: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<()> {
        let checked = |response, is_repeat| match error(&response) {
            ErrorCode::GROUP_ID_NOT_FOUND if is_repeat => Ok(()),
            code => check(&self.id, code, None),
        };
        self.brokers
            .change(Target::Coordinator(GROUP, &self.id), |_| request.clone(), checked)
            .await
    }

    /// Sends a request to the coordinator, with retries. `error` finds the error code in the
    /// response.
    async fn call<R: Request>(
        &mut self,
        request: &R,
        error: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response> {
        let checked = |response| check(&self.id, error(&response), None).map(|()| response);
        self.brokers.ask(Target::Coordinator(GROUP, &self.id), request, checked).await
    }
}

/// The first error code among the parts of a response, or `NONE`.
fn first_error<T>(parts: &[T], code: impl Fn(&T) -> ErrorCode) -> ErrorCode {
    parts.iter().map(code).find(|code| code.is_error()).unwrap_or_default()
}

/// Turns a group's error code into the most specific `ClientError`.
fn check(group: &str, code: ErrorCode, message: Option<String>) -> Result<()> {
    match code {
        ErrorCode::GROUP_ID_NOT_FOUND => Err(ClientError::NoGroup(group.into())),
        ErrorCode::NON_EMPTY_GROUP => Err(ClientError::GroupInUse(group.into())),
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL => Err(ClientError::OtherAssignor(group.into())),
        _ => ClientError::check(code, message, || format!("group {group:?}")),
    }
}
