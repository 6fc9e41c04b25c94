//! ApiVersions: the requests, versions and features that the broker supports.

use crate::coordinator::transaction::TransactionVersion;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{Api, ErrorCode, Request};

pub fn api_versions(_: ApiVersionsRequest) -> ApiVersionsResponse {
    response(ErrorCode::NONE, APIS)
}

/// The answer to a version of ApiVersions that is too new. It lists the versions that are served.
pub fn unsupported_version() -> ApiVersionsResponse {
    response(ErrorCode::UNSUPPORTED_VERSION, &[ApiVersionsRequest::API])
}

fn response(error: ErrorCode, apis: &[Api]) -> ApiVersionsResponse {
    let range =
        |&Api { key, min_version, max_version, .. }| ApiRange { key, min_version, max_version };
    let name = || "transaction.version".into();
    let level = TransactionVersion::V2 as i16;
    let supported = SupportedFeature { name: name(), min_level: level, max_level: level };
    let finalized = FinalizedFeature { name: name(), min_level: level, max_level: level };
    ApiVersionsResponse {
        error,
        apis: apis.iter().filter(|api| api.is_kafkas()).map(range).collect(),
        throttle_time_ms: 0,
        supported_features: Some(vec![supported]),
        // The features never change while the broker runs.
        features_epoch: Some(0),
        finalized_features: Some(vec![finalized]),
    }
}
