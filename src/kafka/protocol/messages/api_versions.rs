//! ApiVersions.

use crate::kafka::protocol::ErrorCode;

/// The software name with which sapwood's client asks to be told of sapwood's own requests too.
pub const OWN_SOFTWARE_NAME: &str = "sapwood";

messages! {
    struct ApiVersionsRequest {
        client_software_name: String [3..],
        client_software_version: String [3..],
    }

    struct ApiVersionsResponse {
        error: ErrorCode,
        apis: Vec<ApiRange>,
        throttle_time_ms: i32 [1..],
    } + tag 0 supported_features: Vec<SupportedFeature>;
      + tag 1 features_epoch: i64;
      + tag 2 finalized_features: Vec<FinalizedFeature>;

    struct SupportedFeature {
        name: String,
        min_level: i16,
        max_level: i16,
    }

    struct FinalizedFeature {
        name: String,
        max_level: i16,
        min_level: i16,
    }

    struct ApiRange {
        key: i16,
        min_version: i16,
        max_version: i16,
    }
}
