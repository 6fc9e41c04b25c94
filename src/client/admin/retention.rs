//! The request for the hold on expiry, which only sapwood has.

use super::Admin;
use crate::client::{ClientError, Result};
use crate::kafka::protocol::Request;
use crate::kafka::protocol::messages::retention::*;

impl Admin {
    /// Asks what the hold is keeping from deletion. With `resume`, the broker then lifts the hold.
    pub async fn sapwood_retention(&mut self, resume: bool) -> Result<SapwoodRetentionResponse> {
        let api = SapwoodRetentionRequest::API.name;
        let response = match self.brokers.call_any(&SapwoodRetentionRequest { resume }).await {
            // The broker has just answered Metadata on this connection, so it is up. Brokers close
            // the connection on a request that they do not know.
            Err(ClientError::Unreachable { broker, cause })
                if !resume && cause.kind() == std::io::ErrorKind::UnexpectedEof =>
            {
                return Err(ClientError::Unsupported { broker, api });
            }
            response => response?,
        };
        ClientError::check(response.error, response.error_message.clone(), || "retention".into())?;
        Ok(response)
    }
}
