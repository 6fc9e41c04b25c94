//! Lists, creates and deletes ACLs.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::{from_fn, zip};

use super::{Admin, Target};
use crate::client::{ClientError, Result};
use crate::kafka::protocol::messages::acls::*;
use crate::kafka::protocol::messages::retention::SapwoodRetentionRequest;
use crate::kafka::protocol::{ErrorCode, Request};
use crate::security::acl::Acl;

/// sapwood takes no more filters in one DeleteAcls, unless they name a resource or a principal.
const ENTRIES_PER_REQUEST: usize = 1000;
/// Kafka's controller changes no more ACLs for one request.
const CHANGES_PER_REQUEST: usize = 10_000;
/// The `metadata.version` of Kafka 4.3, the last release that has no networks in ACLs.
const LAST_LEVEL_WITHOUT_NETWORKS: i16 = 30;

/// The parts of an ACL for which a deletion names no value, and so means all.
#[derive(Clone, Copy)]
pub struct OpenParts {
    pub name: bool,
    pub principal: bool,
}

/// A change of ACLs that has failed. Brokers change each ACL by itself, so some may be `done`.
pub struct Unfinished {
    pub done: usize,
    pub error: ClientError,
}

impl Admin {
    /// Every ACL of the cluster.
    pub async fn describe_acls(&mut self) -> Result<BTreeSet<Acl>> {
        self.find_acls(&AclFilter::default()).await
    }

    pub(super) async fn find_acls(&mut self, filter: &AclFilter) -> Result<BTreeSet<Acl>> {
        self.brokers.ask(Target::Any, filter, acls_in).await
    }

    /// Whether an ACL's host may be a network. An older Kafka stores one, and never matches it.
    pub async fn has_networks_in_acls(&mut self) -> Result<bool> {
        let mut features = self.api_versions().await?.finalized_features.into_iter().flatten();
        let release = features.find(|feature| feature.name == "metadata.version");
        let is_newer = release.is_some_and(|found| found.max_level > LAST_LEVEL_WITHOUT_NETWORKS);
        // sapwood has them, though it reports an older release.
        Ok(is_newer || self.serves::<SapwoodRetentionRequest>().await?)
    }

    /// Creates ACLs. One that exists already is no error.
    pub async fn create_acls(&mut self, acls: &BTreeSet<Acl>) -> Result<(), Unfinished> {
        let entries = acls.iter().map(|acl| (to_wire(acl), 1)).collect();
        let outcomes = |response: CreateAclsResponse| {
            let results = response.results.into_iter();
            results.map(|result| check(result.error, result.error_message)).collect()
        };
        self.change_acls(entries, |acls| CreateAclsRequest { acls }, outcomes).await?;
        self.await_acls(acls, BTreeSet::is_subset).await;
        Ok(())
    }

    /// Deletes these ACLs.
    ///
    /// A broker tries each filter on each of its ACLs, so a filter for each of thousands takes
    /// long. Those that differ only in the `open` parts then share one.
    pub async fn delete_acls(
        &mut self,
        acls: &BTreeSet<Acl>,
        open: OpenParts,
    ) -> Result<(), Unfinished> {
        let filters = if acls.len() > ENTRIES_PER_REQUEST && (open.name || open.principal) {
            // More may have been added while the user was asked, and those must stay.
            let all = self.describe_acls().await.map_err(|error| Unfinished { done: 0, error })?;
            shared_filters(acls, &all, open)
        } else {
            acls.iter().map(|acl| (only(acl), 1)).collect()
        };
        let outcome = |result: DeletedAcls| {
            check(result.error, result.error_message)?;
            result.acls.into_iter().try_for_each(|acl| check(acl.error, acl.error_message))
        };
        let outcomes =
            |response: DeleteAclsResponse| response.results.into_iter().map(outcome).collect();
        self.change_acls(filters, |filters| DeleteAclsRequest { filters }, outcomes).await?;
        self.await_acls(acls, BTreeSet::is_disjoint).await;
        Ok(())
    }

    /// Sends the entries in order, in as few requests as hold them. Each comes with the number of
    /// ACLs that it changes.
    async fn change_acls<Entry, R: Request>(
        &mut self,
        entries: Vec<(Entry, usize)>,
        request: impl Fn(Vec<Entry>) -> R,
        outcomes: impl Fn(R::Response) -> Vec<Result<()>>,
    ) -> Result<(), Unfinished> {
        let mut entries = entries.into_iter().peekable();
        let mut done = 0;
        while entries.peek().is_some() {
            let mut changes = 0;
            let mut fits = |(_, count): &(Entry, usize)| {
                changes += count;
                changes <= CHANGES_PER_REQUEST
            };
            let fitting = from_fn(|| entries.next_if(&mut fits)).take(ENTRIES_PER_REQUEST);
            let (some, counts): (Vec<Entry>, Vec<usize>) = fitting.unzip();
            let done_before = done;
            let read = |response| {
                let mut outcomes = outcomes(response);
                outcomes.resize(counts.len(), Err(ClientError::Unanswered("some ACLs".into())));
                let succeeded = zip(&outcomes, &counts).filter(|(outcome, _)| outcome.is_ok());
                done = done_before + succeeded.map(|(_, count)| count).sum::<usize>();
                outcomes.into_iter().collect::<Result<()>>()
            };
            let result = self.brokers.ask(Target::Any, &request(some), read).await;
            result.map_err(|error| Unfinished { done, error })?;
        }
        Ok(())
    }

    /// Waits until `shows` holds for the `changed` ACLs and those of each broker.
    async fn await_acls(
        &mut self,
        changed: &BTreeSet<Acl>,
        shows: fn(&BTreeSet<Acl>, &BTreeSet<Acl>) -> bool,
    ) {
        let if_common = |part: fn(&Acl) -> &String| {
            let first = part(changed.first()?);
            changed.iter().all(|acl| part(acl) == first).then(|| first.clone())
        };
        let name = if_common(|acl| &acl.name);
        let principal = if_common(|acl| &acl.principal);
        // The change may have taken away this user's right to look.
        let shows = |response| acls_in(response).ok().is_none_or(|found| shows(changed, &found));
        self.await_everywhere(&AclFilter { name, principal, ..Default::default() }, shows).await;
    }
}

/// Filters that match the `chosen` among `all` ACLs and no other, each with its number of matches.
fn shared_filters(
    chosen: &BTreeSet<Acl>,
    all: &BTreeSet<Acl>,
    open: OpenParts,
) -> Vec<(AclFilter, usize)> {
    let unless = |is_open: bool, text: &String| (!is_open).then(|| text.clone());
    let closed_parts = |acl: &Acl| {
        let texts = (unless(open.name, &acl.name), unless(open.principal, &acl.principal));
        (texts, acl.kind, acl.pattern, acl.rule.clone())
    };
    let spared = BTreeSet::from_iter(all.difference(chosen).map(closed_parts));
    let mut groups = BTreeMap::<_, Vec<&Acl>>::new();
    chosen.iter().for_each(|acl| groups.entry(closed_parts(acl)).or_default().push(acl));

    let mut filters = Vec::new();
    for (parts, alike) in groups {
        let sharing = if spared.contains(&parts) { 0 } else { CHANGES_PER_REQUEST };
        // Any that would make the shared filter match too many go before it.
        let (single, rest) = alike.split_at(alike.len().saturating_sub(sharing));
        filters.extend(single.iter().map(|acl| (only(acl), 1)));
        let ((name, principal), ..) = parts;
        let shared = rest.first().map(|acl| AclFilter { name, principal, ..only(acl) });
        filters.extend(shared.map(|filter| (filter, rest.len())));
    }
    filters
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
