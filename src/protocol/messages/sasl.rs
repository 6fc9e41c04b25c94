//! SaslHandshake and SaslAuthenticate.

use bytes::Bytes;

use crate::protocol::ErrorCode;

messages! {
    /// After version 0, SASL's messages come as bare frames.
    struct HandshakeRequest {
        mechanism: String,
    }

    struct HandshakeResponse {
        error: ErrorCode,
        mechanisms: Vec<String>,
    }

    struct AuthenticateRequest {
        message: Bytes,
    }

    struct AuthenticateResponse {
        error: ErrorCode,
        error_message: Option<String>,
        message: Bytes,
        /// 0 for no limit.
        session_ms: i64 [1..],
    }
}
