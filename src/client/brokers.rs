//! Connections to a cluster's brokers, opened when first needed.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::{ClientError, Cluster, Connection, Security};
use crate::base::config::Endpoint;
use crate::kafka::protocol::Request;
use crate::kafka::protocol::messages::metadata::BrokerMetadata;

pub struct Brokers {
    /// For fetches and look-ups of offsets.
    pub isolation_level: i8,
    pub security: Security,
    bootstrap: Vec<Endpoint>,
    connections: HashMap<Endpoint, Connection>,
}

impl Brokers {
    pub fn new(Cluster { bootstrap, security }: Cluster) -> Self {
        Self { isolation_level: 0, security, bootstrap, connections: HashMap::new() }
    }

    pub async fn connect(&mut self, broker: &Endpoint) -> Result<&mut Connection, ClientError> {
        Ok(match self.connections.entry(broker.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Connection::open(broker, &self.security).await?),
        })
    }

    /// A call that fails or is dropped takes its connection with it, since an answer may yet come.
    pub async fn call<R: Request>(
        &mut self,
        broker: &Endpoint,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        let (broker, mut connection) = match self.connections.remove_entry(broker) {
            Some(open) => open,
            None => (broker.clone(), Connection::open(broker, &self.security).await?),
        };
        let response = connection.call(request).await?;
        self.connections.insert(broker, connection);
        Ok(response)
    }

    /// Asks the first bootstrap broker that can be reached.
    pub async fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        let mut untried = self.bootstrap.len();
        loop {
            untried -= 1;
            match self.call(&self.bootstrap[0].clone(), request).await {
                // To the back, so that later requests do not wait for it again.
                Err(ClientError::Unreachable { .. }) if untried > 0 => {
                    self.bootstrap.rotate_left(1)
                }
                answer => return answer,
            }
        }
    }
}

/// Where a node listens, if it is among those that are up.
pub fn endpoint_of(node_id: i32, nodes: &[BrokerMetadata]) -> Option<Endpoint> {
    let node = nodes.iter().find(|it| it.node_id == node_id)?;
    Some(Endpoint { host: node.host.clone(), port: node.port.try_into().ok()? })
}
