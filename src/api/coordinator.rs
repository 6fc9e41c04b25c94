//! FindCoordinator. One node coordinates everything.

use super::Context;
use crate::catalog::{Draft, OFFSETS_TOPIC};
use crate::protocol::ErrorCode;
use crate::protocol::messages::coordinator::*;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub async fn find(cx: &Context, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let found = match request.key_type {
        GROUP if !has_offsets_topic(cx).await => {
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

/// It is made on first use, so that a broker without groups has none of its partitions.
async fn has_offsets_topic(cx: &Context) -> bool {
    cx.shard.catalog().topic(OFFSETS_TOPIC).is_some()
        || cx.catalog.change(|draft: &mut Draft<'_>| draft.create_offsets_topic()).await.is_ok()
}
