//! The hold on expiry, which only sapwood has.

use super::Admin;
use crate::client::ClientError;
use crate::protocol::Request;
use crate::protocol::messages::retention::*;

impl Admin {
    /// Says what the hold is keeping. With `resume`, it then lifts the hold.
    pub async fn retention(&mut self, resume: bool) -> Result<RetentionResponse, ClientError> {
        let response = match self.brokers.call_any(&RetentionRequest { resume }).await {
            // It has just answered on this connection. Brokers hang up on a request that they do not know.
            Err(ClientError::Unreachable { broker, cause })
                if !resume && cause.kind() == std::io::ErrorKind::UnexpectedEof =>
            {
                return Err(ClientError::Unsupported { broker, api: RetentionRequest::API.name });
            }
            response => response?,
        };
        ClientError::check(response.error, response.error_message.clone(), || "retention".into())?;
        Ok(response)
    }
}
