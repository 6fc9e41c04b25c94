//! DescribeAcls, CreateAcls and DeleteAcls.

use super::{Context, Refusal, change_all, code_and_message};
use crate::catalog::CatalogDraft;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::acls::*;
use crate::security::acl::{
    Acl, AclBindingFilter, Operation, PatternType, Permission, ResourceType, parse_code,
};

/// The most filters in one DeleteAcls that name neither a resource nor a principal. Each is tried on
/// every ACL, and holds up the catalog's one writer meanwhile.
const MAX_BROAD_FILTERS: usize = 1000;

pub fn describe_acls(cx: &Context, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let filter = check_enabled(cx).and(parse_filter(request));
    let catalog = cx.shard.catalog();
    let acls = filter.as_ref().map_or(Vec::new(), |filter| catalog.security.acls.matching(filter));
    // The ACLs of one resource pattern are next to each other.
    let runs = acls.chunk_by(|a, b| (a.kind, a.pattern, &a.name) == (b.kind, b.pattern, &b.name));
    let resources = runs.map(|run| {
        let DeletedAcl { resource_type, name, pattern_type, .. } = to_wire(run[0].clone());
        let acls = run.iter().map(|&acl| {
            let DeletedAcl { principal, host, operation, permission, .. } = to_wire(acl.clone());
            AclEntry { principal, host, operation, permission }
        });
        ResourceAcls { resource_type, name, pattern_type, acls: acls.collect() }
    });
    let resources = resources.collect();
    let (error, error_message) = code_and_message(filter);
    DescribeAclsResponse { error, error_message, resources, throttle_time_ms: 0 }
}

pub async fn create_acls(cx: &Context, request: CreateAclsRequest) -> CreateAclsResponse {
    let count = request.acls.len();
    let parse = |asked| check_enabled(cx).and(parse_acl(asked));
    let asked = Vec::from_iter(request.acls.into_iter().map(parse));
    let create = |draft: &mut CatalogDraft<'_>| {
        asked.into_iter().map(|acl| Ok(draft.create_acl(acl?)?)).collect()
    };
    let outcomes = change_all(cx, count, create).await.into_iter().map(code_and_message);
    let results = outcomes.map(|(error, error_message)| CreatedAcl { error, error_message });
    CreateAclsResponse { results: results.collect(), throttle_time_ms: 0 }
}

pub async fn delete_acls(cx: &Context, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let count = request.filters.len();
    let is_broad = |filter: &&AclFilter| filter.name.is_none() && filter.principal.is_none();
    let fits = match request.filters.iter().filter(is_broad).count() {
        ..=MAX_BROAD_FILTERS => check_enabled(cx),
        _ => Err(Refusal::invalid(format!(
            "Give at most {MAX_BROAD_FILTERS} filters at a time that name neither a resource nor \
             a principal."
        ))),
    };
    let parse = |asked| fits.clone().and(parse_filter(asked));
    let asked = Vec::from_iter(request.filters.into_iter().map(parse));
    let delete = |draft: &mut CatalogDraft<'_>| {
        let each = |filter: Result<AclBindingFilter, Refusal>| {
            let filter = filter?;
            let found = draft.snapshot().security.acls.matching(&filter);
            let found = Vec::from_iter(found.into_iter().cloned());
            found.iter().for_each(|acl| draft.delete_acl(acl.clone()));
            Ok(found)
        };
        asked.into_iter().map(each).collect()
    };
    let results = change_all(cx, count, delete).await.into_iter().map(|mut outcome| {
        let acls = outcome.iter_mut().flat_map(|deleted| deleted.drain(..)).map(to_wire).collect();
        let (error, error_message) = code_and_message(outcome);
        DeletedAcls { error, error_message, acls }
    });
    DeleteAclsResponse { results: results.collect(), throttle_time_ms: 0 }
}

fn check_enabled(cx: &Context) -> Result<(), Refusal> {
    let why = "No Authorizer is configured on the broker; set authorizer.class.name.";
    let is_enabled = cx.config.security.authorizer.is_some();
    if is_enabled { Ok(()) } else { Err(Refusal::new(ErrorCode::SECURITY_DISABLED, why)) }
}

fn parse_acl(asked: NewAcl) -> Result<Acl, Refusal> {
    let acl = Acl::from_wire(asked).map_err(Refusal::invalid)?;
    acl.check().map(|()| acl).map_err(Refusal::invalid)
}

fn parse_filter(asked: AclFilter) -> Result<AclBindingFilter, Refusal> {
    let AclFilter { resource_type, name, pattern_type, principal, host, operation, permission } =
        asked;
    let finds_covering = pattern_type == MATCH;
    let pattern_type = if finds_covering { ANY } else { pattern_type };
    Ok(AclBindingFilter {
        kind: unless_any("resource type", resource_type, ResourceType::from_number)?,
        pattern: unless_any("pattern type", pattern_type, PatternType::from_number)?,
        operation: unless_any("operation", operation, Operation::from_number)?,
        permission: unless_any("permission type", permission, Permission::from_number)?,
        name,
        finds_covering,
        principal,
        host,
    })
}

/// Parses a code of a filter, where `None` matches anything.
fn unless_any<T>(what: &str, code: i8, find: fn(i8) -> Option<T>) -> Result<Option<T>, Refusal> {
    (code != ANY).then(|| parse_code(what, code, find)).transpose().map_err(Refusal::invalid)
}

/// The wire form of an ACL. DescribeAcls takes its fields from this too.
fn to_wire(Acl { kind, pattern, name, principal, rule }: Acl) -> DeletedAcl {
    DeletedAcl {
        resource_type: kind as i8,
        name,
        pattern_type: pattern as i8,
        principal,
        host: rule.host,
        operation: rule.operation as i8,
        permission: rule.permission as i8,
        ..Default::default()
    }
}
