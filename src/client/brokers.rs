//! Connections to a cluster's brokers, opened when first needed.

use std::collections::HashMap;

use super::{ClientError, Cluster, Connection, Result, Security};
use crate::base::Uuid;
use crate::base::config::Endpoint;
use crate::kafka::protocol::Request;
use crate::kafka::protocol::messages::metadata::*;

/// A pool with at most one connection to each broker.
pub struct Brokers {
    /// The isolation level that Fetch and ListOffsets are sent with.
    pub isolation_level: i8,
    pub security: Security,
    bootstrap: Vec<Endpoint>,
    connections: HashMap<Endpoint, Connection>,
}

impl Brokers {
    pub fn new(Cluster { bootstrap, security }: Cluster) -> Self {
        assert!(!bootstrap.is_empty(), "a client needs a bootstrap broker");
        Self { isolation_level: 0, security, bootstrap, connections: HashMap::new() }
    }

    /// Opens a connection to `broker`, unless there is one already.
    pub async fn connect(&mut self, broker: &Endpoint) -> Result<()> {
        if !self.connections.contains_key(broker) {
            let connection = Connection::open(broker, &self.security).await?;
            self.connections.insert(broker.clone(), connection);
        }
        Ok(())
    }

    /// Sends a request to `broker` and waits for the response.
    ///
    /// The connection is out of the pool meanwhile. So a call that fails or is dropped closes it,
    /// and a late response cannot be taken for that of the next request.
    pub async fn call<R: Request>(
        &mut self,
        broker: &Endpoint,
        request: &R,
    ) -> Result<R::Response> {
        self.connect(broker).await?;
        let (broker, mut connection) = self.connections.remove_entry(broker).expect("it is open");
        let response = connection.call(request).await?;
        self.connections.insert(broker, connection);
        Ok(response)
    }

    /// Sends a request to the first bootstrap broker that can be reached.
    pub async fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        for _ in 1..self.bootstrap.len() {
            match self.call(&self.bootstrap[0].clone(), request).await {
                // The broker goes to the back, so that later requests do not wait for it again.
                Err(ClientError::Unreachable { .. }) => self.bootstrap.rotate_left(1),
                answer => return answer,
            }
        }
        self.call(&self.bootstrap[0].clone(), request).await
    }

    /// Sends Metadata for the named topics, or for all topics if `names` is `None`.
    pub async fn metadata(
        &mut self,
        names: Option<&[&str]>,
        allow_auto_creation: bool,
    ) -> Result<MetadataResponse> {
        let query = |&name: &&str| TopicQuery { id: Uuid::ZERO, name: Some(name.into()) };
        let topics = names.map(|names| names.iter().map(query).collect());
        self.call_any(&MetadataRequest { topics, allow_auto_creation, ..Default::default() }).await
    }
}

/// The address of a node, or `None` if it is not among `nodes`, the brokers that are up.
pub fn endpoint_of(node_id: i32, nodes: &[BrokerMetadata]) -> Option<Endpoint> {
    let node = nodes.iter().find(|node| node.node_id == node_id)?;
    Some(Endpoint { host: node.host.clone(), port: node.port.try_into().ok()? })
}
