//! Waits until a change shows on the brokers. Kafka's controller answers before they have heard of
//! it.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Admin;
use crate::kafka::protocol::Request;

const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

impl Admin {
    /// Asks each broker until `shows` holds for its response.
    pub(super) async fn await_everywhere<R: Request>(
        &mut self,
        request: &R,
        shows: impl Fn(R::Response) -> bool,
    ) {
        self.await_on(&self.node_ids(), request, shows).await;
    }

    /// Asks each of these brokers until `shows` holds for its response. One that is down or slow is
    /// no error, since the change has been made either way.
    pub(super) async fn await_on<R: Request>(
        &mut self,
        node_ids: &[i32],
        request: &R,
        shows: impl Fn(R::Response) -> bool,
    ) {
        let is_behind = |response| !shows(response);
        let polling = async {
            for &node_id in node_ids {
                let target = self.node(node_id);
                while self.brokers.call_to(target, request).await.is_ok_and(is_behind) {
                    sleep(POLL_INTERVAL).await;
                }
            }
        };
        let _ = timeout(PROPAGATION_TIMEOUT, polling).await;
    }
}
