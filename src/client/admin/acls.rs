//! Lists, creates and deletes ACLs.

use std::collections::BTreeSet;

use super::{Admin, Target};
use crate::client::{ClientError, Result};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::acls::*;
use crate::security::acl::Acl;

/// sapwood takes no more filters in one DeleteAcls, and Kafka ten times as many changes at most.
const ACLS_PER_REQUEST: usize = 1000;

impl Admin {
    /// Every ACL of the cluster.
    pub async fn describe_acls(&mut self) -> Result<BTreeSet<Acl>> {
        self.brokers.ask(Target::Any, &AclFilter::default(), acls_in).await
    }

    /// Creates ACLs. One that exists already is no error.
    pub async fn create_acls(&mut self, acls: &BTreeSet<Acl>) -> Result<()> {
        for some in Vec::from_iter(acls).chunks(ACLS_PER_REQUEST) {
            let request = CreateAclsRequest { acls: some.iter().copied().map(to_wire).collect() };
            let read = |response: CreateAclsResponse| {
                let mut results = response.results.into_iter();
                results.try_for_each(|result| check(result.error, result.error_message))
            };
            self.brokers.ask(Target::Any, &request, read).await?;
        }
        self.await_acls(|all| acls.is_subset(all)).await;
        Ok(())
    }

    /// Deletes exactly these ACLs.
    pub async fn delete_acls(&mut self, acls: &BTreeSet<Acl>) -> Result<()> {
        for some in Vec::from_iter(acls).chunks(ACLS_PER_REQUEST) {
            let request = DeleteAclsRequest { filters: some.iter().copied().map(only).collect() };
            let read = |response: DeleteAclsResponse| {
                response.results.into_iter().try_for_each(|result| {
                    check(result.error, result.error_message)?;
                    result.acls.into_iter().try_for_each(|acl| check(acl.error, acl.error_message))
                })
            };
            self.brokers.ask(Target::Any, &request, read).await?;
        }
        self.await_acls(|all| acls.is_disjoint(all)).await;
        Ok(())
    }

    async fn await_acls(&mut self, shows: impl Fn(&BTreeSet<Acl>) -> bool) {
        // The change may have taken away this user's right to look.
        let shows = |response| acls_in(response).ok().is_none_or(|all| shows(&all));
        self.await_everywhere(&AclFilter::default(), shows).await;
    }
}

fn acls_in(response: DescribeAclsResponse) -> Result<BTreeSet<Acl>> {
    check(response.error, response.error_message)?;
    let mut all = Vec::new();
    for ResourceAcls { resource_type, name, pattern_type, acls } in response.resources {
        for AclEntry { principal, host, operation, permission } in acls {
            let name = name.clone();
            let acl = NewAcl {
                resource_type,
                name,
                pattern_type,
                principal,
                host,
                operation,
                permission,
            };
            let unknown = |why| ClientError::Unanswered(format!("a known kind of ACL. {why}"));
            all.push(Acl::from_wire(acl).map_err(unknown)?);
        }
    }
    Ok(BTreeSet::from_iter(all))
}

fn to_wire(Acl { kind, pattern, name, principal, rule }: &Acl) -> NewAcl {
    NewAcl {
        resource_type: *kind as i8,
        name: name.clone(),
        pattern_type: *pattern as i8,
        principal: principal.clone(),
        host: rule.host.clone(),
        operation: rule.operation as i8,
        permission: rule.permission as i8,
    }
}

/// The filter that matches this ACL and no other.
fn only(acl: &Acl) -> AclFilter {
    let NewAcl { resource_type, name, pattern_type, principal, host, operation, permission } =
        to_wire(acl);
    let [name, principal, host] = [name, principal, host].map(Some);
    AclFilter { resource_type, name, pattern_type, principal, host, operation, permission }
}

fn check(code: ErrorCode, message: Option<String>) -> Result<()> {
    // Kafka's message for a denial only repeats the whole request.
    let message = message.filter(|_| code != ErrorCode::CLUSTER_AUTHORIZATION_FAILED);
    ClientError::check(code, message, || "its ACLs".into())
}
