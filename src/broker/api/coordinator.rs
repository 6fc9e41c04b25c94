//! FindCoordinator. This node coordinates every group and transactional id.

use super::Context;
use crate::catalog::{Draft, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::coordinator::*;

pub async fn find_coordinator(
    cx: &Context,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let topic = if request.key_type == GROUP { OFFSETS_TOPIC } else { TRANSACTIONS_TOPIC };
    let found = match request.key_type {
        GROUP | TRANSACTION if !ensure_topic(cx, topic).await => {
            Coordinator { error: ErrorCode::COORDINATOR_NOT_AVAILABLE, ..Default::default() }
        }
        GROUP | TRANSACTION => Coordinator {
            node_id: cx.shard.catalog().node_id,
            host: cx.advertised.host.clone(),
            port: cx.advertised.port.into(),
            ..Default::default()
        },
        _ => Coordinator { error: ErrorCode::INVALID_REQUEST, ..Default::default() },
    };
    let coordinators = request.keys.into_iter().map(|key| Coordinator { key, ..found.clone() });
    FindCoordinatorResponse {
        coordinators: coordinators.collect(),
        error: found.error,
        node_id: found.node_id,
        host: found.host,
        port: found.port,
        ..Default::default()
    }
}

/// Creates a coordinators' topic unless it exists, and returns whether it now does. Each is created
/// on first use, so that a broker without groups or transactions has none of its partitions.
pub async fn ensure_topic(cx: &Context, name: &'static str) -> bool {
    let create = |draft: &mut Draft<'_>| draft.create_coordinators_topic(name);
    cx.shard.catalog().topic(name).is_some() || cx.catalog.change(create).await.is_ok()
}
