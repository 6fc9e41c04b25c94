//! One group, reached through its coordinator, wherever that is at the moment.

mod commits;
mod description;
mod member;
mod range;

pub use self::commits::{Commit, Partition};
pub(super) use self::description::describe_each;
pub use self::description::{Description, MemberDescription};
pub use self::member::Member;
use super::ClientError;
use super::brokers::Brokers;
use super::retry::Retries;
use crate::base::config::Endpoint;
use crate::client::Cluster;
use crate::kafka::protocol::messages::coordinator::FindCoordinatorRequest;
use crate::kafka::protocol::messages::groups::{DeleteGroupsRequest, DeleteGroupsResponse};
use crate::kafka::protocol::{ErrorCode, Request};

pub struct Group {
    id: String,
    brokers: Brokers,
    coordinator: Option<Endpoint>,
}

impl Group {
    /// The group need not exist.
    pub async fn connect(cluster: Cluster, id: String) -> Result<Self, ClientError> {
        let mut group = Self { id, brokers: Brokers::new(cluster), coordinator: None };
        match group.coordinator().await {
            // The first group of a cluster waits for its coordinator. A wrong address fails at once.
            Ok(_) | Err(ClientError::Refused { .. }) => Ok(group),
            Err(error) => Err(error),
        }
    }

    /// With all of its offsets.
    pub async fn delete(&mut self) -> Result<(), ClientError> {
        let request = DeleteGroupsRequest { groups: vec![self.id.clone()] };
        let error = |it: &DeleteGroupsResponse| first_error(it.groups.iter().map(|it| it.error));
        self.ask(&request, error).await.map(drop)
    }

    /// `error` finds the code in the answer.
    async fn ask<R: Request>(
        &mut self,
        request: &R,
        error: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response, ClientError> {
        let attempt = async |group: &mut Self| {
            let coordinator = group.coordinator().await?;
            let response = group.brokers.call(&coordinator, request).await?;
            check(&group.id, error(&response), None).map(|()| response)
        };
        self.retry(attempt).await
    }

    /// Runs `attempt` until it succeeds, fails for good, or has failed for too long.
    async fn retry<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let mut retries = Retries::default();
        loop {
            match attempt(self).await {
                Ok(done) => return Ok(done),
                Err(error) => retries.pause(error).await?,
            }
            self.coordinator = None;
        }
    }

    async fn coordinator(&mut self) -> Result<Endpoint, ClientError> {
        if let Some(known) = &self.coordinator {
            return Ok(known.clone());
        }
        let (key, keys) = (self.id.clone(), vec![self.id.clone()]);
        let request = FindCoordinatorRequest { key, keys, ..Default::default() };
        let mut response = self.brokers.call_any(&request).await?;
        let (error, message, host, port) = match response.coordinators.pop() {
            Some(it) => (it.error, it.error_message, it.host, it.port),
            None => (response.error, response.error_message, response.host, response.port),
        };
        check(&self.id, error, message)?;
        let unanswered = |_| ClientError::Unanswered(format!("the coordinator of {:?}", self.id));
        let found = Endpoint { host, port: port.try_into().map_err(unanswered)? };
        Ok(self.coordinator.insert(found).clone())
    }
}

fn first_error(codes: impl IntoIterator<Item = ErrorCode>) -> ErrorCode {
    codes.into_iter().find(|code| code.is_error()).unwrap_or_default()
}

fn check(group: &str, code: ErrorCode, message: Option<String>) -> Result<(), ClientError> {
    match code {
        ErrorCode::GROUP_ID_NOT_FOUND => Err(ClientError::NoGroup(group.into())),
        ErrorCode::NON_EMPTY_GROUP => Err(ClientError::GroupInUse(group.into())),
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL => Err(ClientError::OtherAssignor(group.into())),
        _ => ClientError::check(code, message, || format!("group {group:?}")),
    }
}
