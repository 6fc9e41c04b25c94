//! ApiVersions.

use crate::coordinator::transactions::Protocol;
use crate::kafka::protocol::messages::api_versions::*;
use crate::kafka::protocol::{Api, ErrorCode};

pub fn answer(error: ErrorCode, apis: &[Api]) -> ApiVersionsResponse {
    let range =
        |&Api { key, min_version, max_version, .. }| ApiRange { key, min_version, max_version };
    let (name, level) = (|| "transaction.version".into(), Protocol::V2 as i16);
    ApiVersionsResponse {
        error,
        apis: apis.iter().filter(|api| api.is_kafkas()).map(range).collect(),
        throttle_time_ms: 0,
        supported_features: Some(vec![SupportedFeature {
            name: name(),
            min_level: level,
            max_level: level,
        }]),
        // The features never change while it runs.
        features_epoch: Some(0),
        finalized_features: Some(vec![FinalizedFeature {
            name: name(),
            max_level: level,
            min_level: level,
        }]),
    }
}
