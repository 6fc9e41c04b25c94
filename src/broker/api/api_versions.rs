//! ApiVersions: the requests, versions and features that the broker supports.

use super::Context;
use crate::coordinator::transaction::TransactionVersion;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{Api, ErrorCode, Request};

/// The features in force, each with its level. None can be changed. Consoles take the release from
/// `metadata.version`, whose level 30 is Kafka's `4.3-IV0`. `group.version` 1 is the consumer
/// protocol of KIP-848. Like Kafka, the broker leaves out the features that are off.
const FEATURES: [(&str, i16); 3] = [
    ("group.version", 1),
    ("metadata.version", 30),
    ("transaction.version", TransactionVersion::V2 as i16),
];

/// Only sapwood's own client is told of our own requests. It must ask, since Kafka closes the
/// connection, and logs an error, on a request that it does not know.
pub fn api_versions(cx: &Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
    cx.notes.note_software(&request);
    let is_ours = request.client_software_name == OWN_SOFTWARE_NAME;
    response(ErrorCode::NONE, APIS.iter().filter(|api| is_ours || api.is_kafkas()))
}

/// The answer to a version of ApiVersions that is too new. It lists the versions that are served.
pub fn unsupported_version() -> ApiVersionsResponse {
    response(ErrorCode::UNSUPPORTED_VERSION, [ApiVersionsRequest::API].iter())
}

fn response<'a>(error: ErrorCode, apis: impl Iterator<Item = &'a Api>) -> ApiVersionsResponse {
    let range = |api: &Api| ApiRange {
        key: api.key,
        min_version: api.min_version,
        max_version: api.max_served_version,
    };
    let supported = FEATURES.map(|(name, level)| SupportedFeature {
        name: name.into(),
        min_level: level,
        max_level: level,
    });
    let finalized = FEATURES.map(|(name, level)| FinalizedFeature {
        name: name.into(),
        min_level: level,
        max_level: level,
    });
    ApiVersionsResponse {
        error,
        apis: apis.map(range).collect(),
        throttle_time_ms: 0,
        supported_features: Some(supported.into()),
        // The features never change while the broker runs.
        features_epoch: Some(0),
        finalized_features: Some(finalized.into()),
    }
}
