//! SaslHandshake and SaslAuthenticate.

use bytes::Bytes;

use crate::kafka::protocol::ErrorCode;

messages! {
    /// After version 0 of this request, SASL's messages come in bare frames without a header.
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
        /// How soon the client must log in again, or 0 for never.
        session_ms: i64 [1..],
    }
}
