//! A cluster's brokers: which there are, which of them a request goes to, and a connection to each.

use std::collections::HashMap;

use super::contact::Contact;
use super::race::first_success;
use super::retry::Backoff;
use super::{ClientError, Cluster, Connection, Pipeline, Result, RetryPolicy, Security};
use crate::base::Uuid;
use crate::base::config::Endpoint;
use crate::kafka::protocol::messages::find_coordinator::{FindCoordinatorRequest, GROUP};
use crate::kafka::protocol::messages::metadata::*;
use crate::kafka::protocol::{ErrorCode, Request};

/// The broker that a request is for.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Any,
    /// Under ZooKeeper, no other broker takes changes.
    Controller,
    Node(i32),
    /// The coordinator of a key, which has this type in FindCoordinator.
    Coordinator(i8, &'a str),
}

pub struct Brokers {
    pub security: Security,
    cluster: Cluster,
    /// The brokers that were up at the last Metadata response.
    nodes: Vec<BrokerMetadata>,
    controller_id: i32,
    /// Whether `nodes` and `controller_id` must be asked for before they are relied on.
    is_stale: bool,
    coordinators: HashMap<(i8, String), Endpoint>,
    contact: Contact,
    /// At most one connection to each broker, opened when first needed.
    pipelines: HashMap<Endpoint, Pipeline>,
}

impl Brokers {
    pub fn new(cluster: Cluster) -> Self {
        assert!(!cluster.bootstrap.is_empty(), "a client needs a bootstrap broker");
        Self {
            security: cluster.security.clone(),
            cluster,
            nodes: Vec::new(),
            controller_id: -1,
            is_stale: true,
            coordinators: HashMap::new(),
            contact: Contact::default(),
            pipelines: HashMap::new(),
        }
    }

    /// The brokers that were up at the last Metadata response.
    pub fn nodes(&self) -> &[BrokerMetadata] {
        &self.nodes
    }

    pub fn retry_policy(&self) -> RetryPolicy {
        self.cluster.retry
    }

    /// Sends a request with retries, and finds the target anew for each. `check` turns the error
    /// codes in the response into errors, so that those are retried too.
    pub async fn ask<R: Request, T>(
        &mut self,
        target: Target<'_>,
        request: &R,
        mut check: impl FnMut(R::Response) -> Result<T>,
    ) -> Result<T> {
        self.retry(async |brokers| check(brokers.call_to(target, request).await?)).await
    }

    /// As [`Self::ask`], for a request that a broker refuses once it has been carried out, such as
    /// a deletion. `request` and `check` are told whether an earlier try may have done that.
    pub async fn change<R: Request, T>(
        &mut self,
        target: Target<'_>,
        request: impl Fn(bool) -> R,
        check: impl Fn(R::Response, bool) -> Result<T>,
    ) -> Result<T> {
        let mut is_repeat = false;
        let attempt = async |brokers: &mut Self| {
            let response = brokers.call_to(target, &request(is_repeat)).await;
            let outcome = response.and_then(|response| check(response, is_repeat));
            is_repeat |= outcome.as_ref().is_err_and(ClientError::leaves_doubt);
            outcome
        };
        self.retry(attempt).await
    }

    /// Runs `attempt` under the retry policy.
    pub async fn retry<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut backoff = Backoff::new(self.retry_policy());
        loop {
            match attempt(self).await {
                Ok(value) => return Ok(value),
                Err(error) => self.prepare_retry(error, &mut backoff).await?,
            }
        }
    }

    /// Waits until the next try is due, or gives `error` back if there is to be none. A cluster
    /// that has never been reached is not waited for, so that a wrong address fails at once.
    pub(super) async fn prepare_retry(
        &mut self,
        error: ClientError,
        backoff: &mut Backoff,
    ) -> Result<()> {
        // Before any Metadata, a connection that opens and is then closed lacks a login.
        let was_reached = !self.cluster.learnt().is_empty()
            || self.contact.has_connected() && !matches!(error, ClientError::ClosedBeforeLogin(_));
        if !was_reached || !error.is_retriable() {
            return Err(error);
        }
        self.learn_from(&error);
        backoff.wait(error).await
    }

    /// Stops relying on whatever may have led to a retriable error.
    pub fn learn_from(&mut self, error: &ClientError) {
        self.coordinators.clear();
        let code = error.code().unwrap_or_default();
        self.is_stale |= code.needs_metadata() || code == ErrorCode::NOT_CONTROLLER;
        if let Some(broker) = error.unreachable_broker() {
            self.is_stale = true;
            self.pipelines.remove(broker);
            self.contact.note_failure(broker);
        } else {
            self.contact.note_refusal(self.nodes.len());
        }
    }

    /// Sends Metadata for the named topics, or for all topics if `names` is `None`, with retries.
    pub async fn metadata(
        &mut self,
        names: Option<&[&str]>,
        allow_auto_creation: bool,
    ) -> Result<MetadataResponse> {
        self.retry(async |brokers| brokers.try_metadata(names, allow_auto_creation).await).await
    }

    /// Sends Metadata once, and keeps its list of brokers and its controller.
    pub(super) async fn try_metadata(
        &mut self,
        names: Option<&[&str]>,
        allow_auto_creation: bool,
    ) -> Result<MetadataResponse> {
        let query = |&name: &&str| TopicQuery { id: Uuid::ZERO, name: Some(name.into()) };
        let topics = names.map(|names| names.iter().map(query).collect());
        let request = MetadataRequest { topics, allow_auto_creation, ..Default::default() };
        let mut response = self.call_any(&request).await?;
        // A proxy says this when the brokers that the client knows are no longer the cluster's.
        if response.error == ErrorCode::REBOOTSTRAP_REQUIRED {
            self.nodes.clear();
            self.cluster.learnt().clear();
            self.pipelines.clear();
            self.contact.forget();
            response = self.call_any(&request).await?;
        }
        ClientError::check(response.error, None, || "the cluster's metadata".into())?;
        // A broker that is starting may list none.
        if !response.brokers.is_empty() {
            self.nodes.clone_from(&response.brokers);
            *self.cluster.learnt() = self.nodes.iter().filter_map(endpoint).collect();
            self.controller_id = response.controller_id;
            self.is_stale = false;
        }
        Ok(response)
    }

    /// The address of a key's coordinator. FindCoordinator is sent only if that is not known.
    pub async fn find_coordinator(&mut self, key_type: i8, key: &str) -> Result<Endpoint> {
        let entry = (key_type, key.to_owned());
        if let Some(known) = self.coordinators.get(&entry) {
            return Ok(known.clone());
        }
        // Only Metadata names the other brokers, which must be known before this one is lost.
        self.refresh_if_stale().await?;
        let request = FindCoordinatorRequest { key: key.into(), key_type, keys: vec![key.into()] };
        let mut response = self.call_any(&request).await?;
        let (error, message, host, port) = match response.coordinators.pop() {
            Some(found) => (found.error, found.error_message, found.host, found.port),
            None => (response.error, response.error_message, response.host, response.port),
        };
        let kind = if key_type == GROUP { "group" } else { "transactional id" };
        ClientError::check(error, message, || format!("{kind} {key:?}"))?;
        let unanswered = |_| ClientError::Unanswered(format!("the coordinator of {key:?}"));
        let found = Endpoint { host, port: port.try_into().map_err(unanswered)? };
        self.coordinators.insert(entry, found.clone());
        Ok(found)
    }

    /// Finds the target, and sends it a request once.
    pub async fn call_to<R: Request>(
        &mut self,
        target: Target<'_>,
        request: &R,
    ) -> Result<R::Response> {
        let broker = match target {
            Target::Any => None,
            Target::Controller => self.find_controller().await?,
            Target::Node(id) => Some(self.find_node(id).await?),
            Target::Coordinator(key_type, key) => Some(self.find_coordinator(key_type, key).await?),
        };
        match broker {
            Some(broker) => self.call(&broker, request).await,
            None => self.call_any(request).await,
        }
    }

    /// Sends a request to `broker` once, and waits for the response.
    ///
    /// The connection is out of the pool meanwhile. So a call that is dropped closes it, and the
    /// next request does not wait behind one that the broker holds.
    pub async fn call<R: Request>(
        &mut self,
        broker: &Endpoint,
        request: &R,
    ) -> Result<R::Response> {
        let sound = self.pipelines.remove(broker).filter(|pipeline| !pipeline.has_failed());
        let pipeline = sound.unwrap_or_else(|| Pipeline::new(broker, &self.security));
        let response = pipeline.send(request.clone()).await;
        self.pipelines.insert(broker.clone(), pipeline);
        response
    }

    /// Sends a request once, to any broker that can be reached.
    pub async fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let contact = match self.contact.current() {
            Some(contact) => contact.clone(),
            None => self.choose_contact().await?,
        };
        let response = self.call(&contact, request).await;
        if response.as_ref().is_err_and(|error| error.unreachable_broker().is_some()) {
            self.contact.note_failure(&contact);
        }
        response
    }

    async fn choose_contact(&mut self) -> Result<Endpoint> {
        let candidates = self.contact.candidates(&self.cluster);
        let attempts = candidates.iter().map(|broker| Connection::open(broker, &self.security));
        // A wrong address in the list must not end the wait for a broker that is restarting.
        let connection = first_success(attempts.collect(), ClientError::is_retriable).await?;
        let contact = connection.broker().clone();
        self.pipelines.insert(contact.clone(), Pipeline::on(connection, &self.security));
        self.contact.choose(contact.clone());
        Ok(contact)
    }

    /// The controller's address, or `None` if the contact should be asked instead.
    async fn find_controller(&mut self) -> Result<Option<Endpoint>> {
        self.refresh_if_stale().await?;
        // A lone broker is asked at the address that is known to work, whatever it advertises. And
        // KRaft names any broker as the controller, perhaps one that has just died.
        let controller = endpoint_of(self.controller_id, &self.nodes);
        Ok(controller.filter(|broker| self.nodes.len() > 1 && !self.contact.suspects(broker)))
    }

    async fn find_node(&mut self, id: i32) -> Result<Endpoint> {
        self.refresh_if_stale().await?;
        let up = || self.nodes.iter().map(|node| node.node_id).collect();
        endpoint_of(id, &self.nodes).ok_or_else(|| ClientError::NoBroker { id, up: up() })
    }

    async fn refresh_if_stale(&mut self) -> Result<()> {
        if self.is_stale {
            self.try_metadata(Some(&[]), false).await?;
        }
        Ok(())
    }
}

/// The address of a node, or `None` if it is not among `nodes`, the brokers that are up.
pub fn endpoint_of(node_id: i32, nodes: &[BrokerMetadata]) -> Option<Endpoint> {
    nodes.iter().find(|node| node.node_id == node_id).and_then(endpoint)
}

fn endpoint(node: &BrokerMetadata) -> Option<Endpoint> {
    Some(Endpoint { host: node.host.clone(), port: node.port.try_into().ok()? })
}
