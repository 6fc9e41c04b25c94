//! FindCoordinator.

use crate::kafka::protocol::ErrorCode;

// The types of key.
pub const GROUP: i8 = 0;
pub const TRANSACTION: i8 = 1;
/// From this version on, the request takes a list of keys.
pub const FINDS_MANY_FROM: i16 = 4;

messages! {
    struct FindCoordinatorRequest {
        key: String [..=3],
        key_type: i8 [1..],
        keys: Vec<String> [4..],
    }

    struct FindCoordinatorResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode [..=3],
        error_message: Option<String> [1..=3],
        node_id: i32 [..=3] = -1,
        host: String [..=3],
        port: i32 [..=3] = -1,
        coordinators: Vec<Coordinator> [4..],
    }

    struct Coordinator {
        key: String,
        node_id: i32 = -1,
        host: String,
        port: i32 = -1,
        error: ErrorCode,
        error_message: Option<String>,
    }
}
