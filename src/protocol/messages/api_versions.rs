//! ApiVersions.

use crate::protocol::ErrorCode;

messages! {
    struct ApiVersionsRequest {
        client_software_name: String [3..],
        client_software_version: String [3..],
    }

    struct ApiVersionsResponse {
        error: ErrorCode,
        apis: Vec<ApiRange>,
        throttle_time_ms: i32 [1..],
    }

    struct ApiRange {
        key: i16,
        min_version: i16,
        max_version: i16,
    }
}
