//! FindCoordinator. One node coordinates everything.

use super::Context;
use crate::protocol::ErrorCode;
use crate::protocol::messages::coordinator::*;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub fn find(cx: &Context, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let found = match request.key_type {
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
