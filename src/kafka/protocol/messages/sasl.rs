//! SaslHandshake and SaslAuthenticate.

use bytes::Bytes;

use crate::kafka::protocol::ErrorCode;

messages! {
    /// After version 0, SASL's messages come as bare frames.
    struct SaslHandshakeRequest {
        mechanism: String,
    }

    struct SaslHandshakeResponse {
        error: ErrorCode,
        mechanisms: Vec<String>,
    }

    struct SaslAuthenticateRequest {
        message: Bytes,
    }

    struct SaslAuthenticateResponse {
        error: ErrorCode,
        error_message: Option<String>,
        message: Bytes,
        /// 0 for no limit.
        session_ms: i64 [1..],
    }
}
