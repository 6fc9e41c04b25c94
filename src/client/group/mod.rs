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
use super::brokers::Brokers;
use super::{ClientError, Cluster, Result, retry};
use crate::base::config::Endpoint;
use crate::kafka::protocol::messages::find_coordinator::FindCoordinatorRequest;
use crate::kafka::protocol::messages::groups::DeleteGroupsRequest;
use crate::kafka::protocol::{ErrorCode, Request};

pub struct Group {
    id: String,
    brokers: Brokers,
    /// `None` until FindCoordinator has succeeded, and again after a retriable error.
    coordinator: Option<Endpoint>,
}

impl Group {
    /// Checks that the cluster can be reached. The group need not exist.
    pub async fn connect(cluster: Cluster, id: String) -> Result<Self> {
        let mut group = Self { id, brokers: Brokers::new(cluster), coordinator: None };
        match group.find_coordinator().await {
            // A refusal is left to later retries, since Kafka has no coordinator until its first
            // group asks for one. A wrong address fails at once.
            Ok(_) | Err(ClientError::Refused { .. }) => Ok(group),
            Err(error) => Err(error),
        }
    }

    /// Deletes the group, with all of its offsets.
    pub async fn delete_groups(&mut self) -> Result<()> {
        let request = DeleteGroupsRequest { groups: vec![self.id.clone()] };
        self.call(&request, |response| first_error(&response.groups, |group| group.error)).await?;
        Ok(())
    }

    /// Sends a request to the coordinator, with retries. `error` finds the error code in the
    /// response.
    async fn call<R: Request>(
        &mut self,
        request: &R,
        error: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response> {
        let attempt = async |group: &mut Self| {
            let coordinator = group.find_coordinator().await?;
            let response = group.brokers.call(&coordinator, request).await?;
            check(&group.id, error(&response), None).map(|()| response)
        };
        self.retry(attempt).await
    }

    /// Runs `attempt` under the retry policy, and forgets the coordinator before each new try.
    async fn retry<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let attempt = async || {
            let result = attempt(self).await;
            self.coordinator.take_if(|_| result.as_ref().is_err_and(ClientError::is_retriable));
            result
        };
        retry(attempt).await
    }

    /// The coordinator's address. FindCoordinator is sent only if that is not known.
    async fn find_coordinator(&mut self) -> Result<Endpoint> {
        if let Some(known) = &self.coordinator {
            return Ok(known.clone());
        }
        let keys = vec![self.id.clone()];
        let request = FindCoordinatorRequest { key: self.id.clone(), keys, ..Default::default() };
        let mut response = self.brokers.call_any(&request).await?;
        let (error, message, host, port) = match response.coordinators.pop() {
            Some(found) => (found.error, found.error_message, found.host, found.port),
            None => (response.error, response.error_message, response.host, response.port),
        };
        check(&self.id, error, message)?;
        let unanswered = |_| ClientError::Unanswered(format!("the coordinator of {:?}", self.id));
        let found = Endpoint { host, port: port.try_into().map_err(unanswered)? };
        Ok(self.coordinator.insert(found).clone())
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
