//! The request for the hold on expiry, which only sapwood has.

use super::{Admin, Target};
use crate::client::{ClientError, Result};
use crate::kafka::protocol::messages::retention::*;

impl Admin {
    /// Whether the broker is one that can put expiry on hold.
    pub async fn has_retention_hold(&mut self) -> Result<bool> {
        self.serves::<SapwoodRetentionRequest>().await
    }

    /// Asks what the hold is keeping from deletion. With `resume`, the broker then lifts the hold.
    pub async fn sapwood_retention(&mut self, resume: bool) -> Result<SapwoodRetentionResponse> {
        let read = |response: SapwoodRetentionResponse| {
            let message = response.error_message.clone();
            ClientError::check(response.error, message, || "retention".into()).map(|()| response)
        };
        self.brokers.ask(Target::Any, &SapwoodRetentionRequest { resume }, read).await
    }
}
