//! Detects that a connection would no longer be let in: its password has been changed or deleted,
//! or the authority behind its certificate has left the trust store.

use futures_util::future::Either;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use crate::broker::api::Context;
use crate::security::tls::ClientChain;

#[derive(Debug, thiserror::Error)]
pub enum Revoked {
    #[error("the password that it logged in with has been changed or deleted")]
    Password,
    #[error("its certificate's authority has left the trust store")]
    Certificate,
}

/// What a connection's right to stay depends on.
pub struct Credentials {
    /// Whether the listener has SASL.
    pub has_password: bool,
    /// The client's certificates, if it has sent any.
    pub chain: Option<ClientChain>,
}

impl Credentials {
    pub fn can_be_revoked(&self) -> bool {
        self.has_password || self.chain.is_some()
    }

    /// Returns when the credentials are no longer valid, whether the connection is busy, idle or
    /// waiting in a fetch. It may be polled only if [`Self::can_be_revoked`] is true.
    pub async fn revoked(self, cx: &Context) -> Revoked {
        let password = self.has_password.then(async || {
            cx.login.revoked(&cx.shard).await;
            Revoked::Password
        });
        let certificate = self.chain.map(|chain| chain.distrusted().map(|()| Revoked::Certificate));
        // Polling a channel takes a lock that the shards share. The set polls these only when they
        // have been woken, and not each time that a request wakes the connection.
        let mut set = FuturesUnordered::new();
        set.extend(password.map(Either::Left));
        set.extend(certificate.map(Either::Right));
        set.next().await.expect("the caller has checked `can_be_revoked`")
    }
}
