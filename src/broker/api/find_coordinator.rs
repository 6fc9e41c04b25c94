//! FindCoordinator. This node coordinates every group and transactional id.

use super::Context;
use crate::catalog::{CatalogDraft, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

pub async fn find_coordinator(
    cx: &Context,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let topic = if request.key_type == GROUP { OFFSETS_TOPIC } else { TRANSACTIONS_TOPIC };
    let mut found = Coordinator::default();
    if !matches!(request.key_type, GROUP | TRANSACTION) {
        found.error = ErrorCode::INVALID_REQUEST;
    } else if ensure_topic(cx, topic).await {
        found.node_id = cx.shard.catalog().node_id;
        found.host = cx.advertised.host.clone();
        found.port = cx.advertised.port.into();
    } else {
        found.error = ErrorCode::COORDINATOR_NOT_AVAILABLE;
    }
    let coordinators = request.keys.into_iter().map(|key| Coordinator { key, ..found.clone() });
    let coordinators = coordinators.collect();
    let Coordinator { error, node_id, host, port, .. } = found;
    FindCoordinatorResponse { coordinators, error, node_id, host, port, ..Default::default() }
}

/// Creates a coordinators' topic unless it exists, and returns whether it now does. Each is created
/// on first use, so that a broker without groups or transactions has none of its partitions.
pub async fn ensure_topic(cx: &Context, name: &'static str) -> bool {
    let create = |draft: &mut CatalogDraft<'_>| draft.create_coordinators_topic(name);
    cx.shard.catalog().topic(name).is_some() || cx.change_catalog(create).await.is_ok()
}
