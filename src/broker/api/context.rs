//! What a handler can see of the broker and of its request's connection.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, SetOnce};
use tokio::time::{Instant, sleep_until};

use super::caller::{Caller, ChangeLog, ClientNotes};
use super::login::{Login, SaslListener};
use super::remedies::remedy;
use super::stopwatch::Stopwatch;
use super::throttle::Throttle;
use super::transactions::VerifiedPartitions;
use crate::base::config::{BrokerConfig, Endpoint};
use crate::broker::shard::{Client, Shard};
use crate::catalog::{Catalog, CatalogDraft};
use crate::kafka::protocol::messages::find_api;
use crate::kafka::protocol::{ErrorCode, Refusal};
use crate::security::Principal;
use crate::security::quota::{QuotaType, TokenBuckets};
use crate::storage::StorageError;

/// How often a throttled connection looks whether its quota has changed.
const QUOTA_RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The parts of the broker that all connections share.
#[derive(Clone)]
pub struct Services {
    pub config: Arc<BrokerConfig>,
    pub catalog: Catalog,
    pub buckets: Arc<TokenBuckets>,
}

impl Services {
    pub fn new(config: Arc<BrokerConfig>, catalog: Catalog) -> Self {
        Self { config, catalog, buckets: Arc::default() }
    }
}

/// What is known of a client before its first request.
pub struct PeerInfo {
    pub address: IpAddr,
    /// The index of the connection's listener in the settings.
    pub listener: usize,
    pub advertised: Endpoint,
    /// Who the client is, unless it has to log in with SASL.
    pub principal: Principal,
    pub sasl: Option<Arc<SaslListener>>,
}

/// The state of one connection. Handlers call it `cx`.
pub struct Context {
    /// The shard that serves the connection. It need not own the partitions that a request names.
    pub shard: Rc<Shard>,
    pub config: Arc<BrokerConfig>,
    /// It is private, so that every change goes through [`Self::change_catalog`]. To read the
    /// catalog, use `shard.catalog()`.
    catalog: Catalog,
    pub peer: IpAddr,
    pub listener: usize,
    /// A random number that identifies the connection.
    pub id: u64,
    /// The address that this connection's client should use. It is never a wildcard.
    pub advertised: Endpoint,
    pub login: Login,
    /// What the metrics know of the client.
    pub client: Rc<Client>,
    pub throttle: Throttle,
    /// It is held by the connection's one JoinGroup or SyncGroup in progress, whose response may be
    /// large.
    pub rebalancing: Arc<Mutex<()>>,
    /// It is set when no more requests will be read. Long polls then answer with what they have.
    pub closing: SetOnce<()>,
    pub stopwatch: Stopwatch,
    /// The partitions in which the connection's transactional producer is known to be allowed.
    pub(super) verified_partitions: RefCell<Option<VerifiedPartitions>>,
    pub(super) notes: ClientNotes,
}

impl Context {
    pub fn new(
        shard: Rc<Shard>,
        Services { config, catalog, buckets }: Services,
        peer: PeerInfo,
    ) -> Self {
        shard.stats.connections.add(1);
        let id = fastrand::u64(..);
        let client = shard.clients.connect(id, peer.address, config.groups.lag_threshold);
        let (rebalancing, closing, stopwatch, admitted) = Default::default();
        Self {
            shard,
            config,
            catalog,
            peer: peer.address,
            listener: peer.listener,
            id,
            advertised: peer.advertised,
            login: Login::new(peer.principal, peer.sasl),
            throttle: Throttle::new(buckets, client.clone()),
            notes: ClientNotes::new(client.clone()),
            client,
            rebalancing,
            closing,
            stopwatch,
            verified_partitions: admitted,
        }
    }

    pub fn caller(&self) -> Caller {
        Caller {
            principal: self.login.has_succeeded().then(|| self.login.principal().clone()),
            address: self.peer,
            client_id: self.notes.client_id(),
            software: self.notes.software(),
        }
    }

    /// The log for the changes of the request that is being started.
    pub(super) fn change_log(&self) -> ChangeLog {
        ChangeLog { caller: self.caller(), request: self.notes.latest_request() }
    }

    /// Runs `plan` on the catalog's writer for the request that is being started, and logs each
    /// change that it makes.
    pub(super) async fn change_catalog<T: Send + 'static>(
        &self,
        plan: impl FnOnce(&mut CatalogDraft<'_>) -> T + Send + 'static,
    ) -> Result<T, StorageError> {
        let log = self.change_log();
        self.catalog.change_and_report(plan, move |change| log.write(change)).await
    }

    pub(super) async fn new_producer_id(&self) -> Result<i64, ErrorCode> {
        self.catalog.new_producer_id().await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }

    /// Logs that `request` is refused, or the part of it that is about `name`.
    pub(super) fn log_refusal(&self, request: &'static str, name: Option<&str>, refusal: &Refusal) {
        self.caller().log_refusal(request, name, refusal);
    }

    /// Logs an error code of a response, if it is one that `remedies.rs` explains.
    pub fn log_error_code(&self, api_key: i16, error: ErrorCode) {
        if let Some(api) = find_api(api_key)
            && let Some(why) = remedy(api, error)
        {
            self.log_refusal(api.name, None, &Refusal::new(error, why));
        }
    }

    /// Finds the bucket that the next request is charged to. `client_id` is called only if there
    /// are quotas.
    pub(super) fn choose_bucket(&self, kind: QuotaType, client_id: impl FnOnce() -> String) {
        let Some(quotas) = self.shard.quotas() else { return self.throttle.clear(kind) };
        self.throttle.choose(kind, quotas, self.login.principal().user(), client_id());
    }

    /// Whether a JoinGroup or SyncGroup is in progress. It takes no lock: the guard of
    /// [`Self::rebalancing`] is that mutex's only other owner.
    pub fn is_rebalancing(&self) -> bool {
        Arc::strong_count(&self.rebalancing) > 1
    }

    /// Waits until the last throttle time has passed. Returns `false` if the connection began to
    /// close first.
    pub async fn wait_for_quota(&self, kind: QuotaType) -> bool {
        if !self.throttle.is_throttled(kind) {
            return true;
        }
        let waiting = async {
            while let Some(deadline) = self.throttle.deadline(kind)
                && !self.closing.initialized()
            {
                sleep_until(deadline.min(Instant::now() + QUOTA_RECHECK_INTERVAL)).await;
                self.choose_bucket(kind, || self.throttle.client_id(kind));
            }
        };
        self.shard.stats.throttled[kind as usize].add(1);
        match kind {
            QuotaType::Produce => Box::pin(waiting).await,
            QuotaType::Fetch => Box::pin(self.stopwatch.not_counting(waiting)).await,
        }
        !self.throttle.is_throttled(kind)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.shard.stats.connections.subtract(1);
        self.shard.sessions.close(self.id);
        self.shard.clients.disconnect(self.id);
    }
}
