//! DescribeAcls, CreateAcls and DeleteAcls.

use super::{Context, Refusal, change_all, code_and_message};
use crate::catalog::Draft;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::acls::*;
use crate::security::acl::{Acl, Filter, Kind, Operation, Pattern, Permission, known};

/// Each is tried on every ACL, by the catalog's one writer.
const MAX_FILTERS: usize = 1000;

pub fn describe(cx: &Context, request: AclFilter) -> DescribeAclsResponse {
    let (filter, mut resources) =
        (check_enabled(cx).and(filter(request)), Vec::<ResourceAcls>::new());
    let catalog = cx.shard.catalog();
    for acl in
        filter.iter().flat_map(|filter| catalog.policy.acls.iter().filter(|it| filter.matches(it)))
    {
        let DeletedAcl {
            resource_type,
            name,
            pattern_type,
            principal,
            host,
            operation,
            permission,
            ..
        } = written(acl);
        let entry = AclEntry { principal, host, operation, permission };
        match resources.last_mut() {
            Some(it)
                if (it.resource_type, it.pattern_type, &it.name)
                    == (resource_type, pattern_type, &name) =>
            {
                it.acls.push(entry)
            }
            _ => resources.push(ResourceAcls {
                resource_type,
                name,
                pattern_type,
                acls: vec![entry],
            }),
        }
    }
    let (error, error_message) = code_and_message(filter);
    DescribeAclsResponse { error, error_message, resources, throttle_time_ms: 0 }
}

pub async fn create(cx: &Context, request: CreateAclsRequest) -> CreateAclsResponse {
    let asked = Vec::from_iter(request.acls.into_iter().map(|it| check_enabled(cx).and(acl(it))));
    let count = asked.len();
    let create =
        |draft: &mut Draft<'_>| asked.into_iter().map(|acl| Ok(draft.create_acl(acl?)?)).collect();
    let outcomes = change_all(cx, count, create).await.into_iter().map(code_and_message);
    let results = outcomes.map(|(error, error_message)| CreatedAcl { error, error_message });
    CreateAclsResponse { results: results.collect(), throttle_time_ms: 0 }
}

pub async fn delete(cx: &Context, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let count = request.filters.len();
    let fits = match count {
        ..=MAX_FILTERS => check_enabled(cx),
        _ => Err(Refusal::invalid(format!("Give at most {MAX_FILTERS} filters at a time."))),
    };
    let asked = Vec::from_iter(request.filters.into_iter().map(|it| fits.clone().and(filter(it))));
    let delete = |draft: &mut Draft<'_>| {
        let mut left = Vec::from_iter(draft.snapshot().policy.acls.iter());
        let each = |filter: Result<Filter, Refusal>| {
            let filter = filter?;
            let found = Vec::from_iter(left.extract_if(.., |it| filter.matches(it)));
            found.iter().for_each(|it| draft.delete_acl(it.clone()));
            Ok(found)
        };
        asked.into_iter().map(each).collect()
    };
    let results = change_all(cx, count, delete).await.into_iter().map(|mut outcome| {
        let acls = outcome.iter_mut().flat_map(|it| it.drain(..)).map(written).collect();
        let (error, error_message) = code_and_message(outcome);
        DeletedAcls { error, error_message, acls }
    });
    DeleteAclsResponse { results: results.collect(), throttle_time_ms: 0 }
}

fn check_enabled(cx: &Context) -> Result<(), Refusal> {
    let why = "No Authorizer is configured on the broker; set authorizer.class.name.";
    cx.config
        .security
        .authorizer
        .as_ref()
        .map(drop)
        .ok_or_else(|| Refusal::new(ErrorCode::SECURITY_DISABLED, why))
}

fn acl(asked: NewAcl) -> Result<Acl, Refusal> {
    let acl = Acl::from_wire(asked).map_err(Refusal::invalid)?;
    acl.check().map(|()| acl).map_err(Refusal::invalid)
}

fn filter(asked: AclFilter) -> Result<Filter, Refusal> {
    fn unless_any<T>(
        what: &str,
        number: i8,
        find: fn(i8) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        (number != ANY).then(|| known(what, number, find)).transpose().map_err(Refusal::invalid)
    }
    let AclFilter { resource_type, name, pattern_type, principal, host, operation, permission } =
        asked;
    let finds_covering = pattern_type == MATCH;
    Ok(Filter {
        kind: unless_any("resource type", resource_type, Kind::from_number)?,
        pattern: unless_any(
            "pattern type",
            if finds_covering { ANY } else { pattern_type },
            Pattern::from_number,
        )?,
        operation: unless_any("operation", operation, Operation::from_number)?,
        permission: unless_any("permission type", permission, Permission::from_number)?,
        name,
        finds_covering,
        principal,
        host,
    })
}

fn written(Acl { kind, pattern, name, principal, rule }: Acl) -> DeletedAcl {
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
