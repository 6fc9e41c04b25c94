//! The hold on expiry, which only sapwood has.

use super::Admin;
use crate::client::ClientError;
use crate::kafka::protocol::Request;
use crate::kafka::protocol::messages::retention::*;

impl Admin {
    /// Says what the hold is keeping. With `resume`, it then lifts the hold.
    pub async fn retention(
        &mut self,
        resume: bool,
    ) -> Result<SapwoodRetentionResponse, ClientError> {
        let response = match self.brokers.call_any(&SapwoodRetentionRequest { resume }).await {
            // It has just answered on this connection. Brokers hang up on a request that they do not know.
            Err(ClientError::Unreachable { broker, cause })
                if !resume && cause.kind() == std::io::ErrorKind::UnexpectedEof =>
            {
                return Err(ClientError::Unsupported {
                    broker,
                    api: SapwoodRetentionRequest::API.name,
                });
            }
            response => response?,
        };
        ClientError::check(response.error, response.error_message.clone(), || "retention".into())?;
        Ok(response)
    }
}
