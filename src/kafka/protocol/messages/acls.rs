//! DescribeAcls, CreateAcls and DeleteAcls.

use crate::kafka::protocol::ErrorCode;

/// In a filter, this matches any resource type, pattern type, operation or permission.
pub const ANY: i8 = 1;
/// A filter's pattern type that finds every ACL which applies to its name.
pub const MATCH: i8 = 2;

/// The whole of the request is one filter.
pub type DescribeAclsRequest = AclFilter;

messages! {
    /// A null string in a filter matches anything.
    struct AclFilter {
        resource_type: i8 = ANY,
        name: Option<String>,
        pattern_type: i8 = ANY,
        principal: Option<String>,
        host: Option<String>,
        operation: i8 = ANY,
        permission: i8 = ANY,
    }

    struct DescribeAclsResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        resources: Vec<ResourceAcls>,
    }

    struct ResourceAcls {
        resource_type: i8,
        name: String,
        pattern_type: i8,
        acls: Vec<AclEntry>,
    }

    struct AclEntry {
        principal: String,
        host: String,
        operation: i8,
        permission: i8,
    }

    struct CreateAclsRequest {
        acls: Vec<NewAcl>,
    }

    struct NewAcl {
        resource_type: i8,
        name: String,
        pattern_type: i8,
        principal: String,
        host: String,
        operation: i8,
        permission: i8,
    }

    struct CreateAclsResponse {
        throttle_time_ms: i32,
        /// The results are in the order of the request.
        results: Vec<CreatedAcl>,
    }

    struct CreatedAcl {
        error: ErrorCode,
        error_message: Option<String>,
    }

    struct DeleteAclsRequest {
        filters: Vec<AclFilter>,
    }

    struct DeleteAclsResponse {
        throttle_time_ms: i32,
        /// The results are in the order of the request.
        results: Vec<DeletedAcls>,
    }

    struct DeletedAcls {
        error: ErrorCode,
        error_message: Option<String>,
        acls: Vec<DeletedAcl>,
    }

    struct DeletedAcl {
        error: ErrorCode,
        error_message: Option<String>,
        resource_type: i8,
        name: String,
        pattern_type: i8,
        principal: String,
        host: String,
        operation: i8,
        permission: i8,
    }
}
