//! What a shard knows of the clients on its connections: who they are, how busy they are, and how
//! they fetch. The metrics of clients come from here, and so does part of the cause of a group's
//! lag.
//!
//! A request only compares its names with the connection's last, and adds to plain numbers. All
//! the rest is done when a connection opens or closes, or when a scrape asks.

mod client;
mod throttling;

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::task::coop::consume_budget;

pub use self::client::{Client, ClientReport, shortened};
pub use self::throttling::{Delivery, FetchQuota};
use crate::base::metrics::clients::{ClientName, Tally, Usage};

/// The clients of one shard's connections.
#[derive(Default)]
pub struct Clients {
    by_connection: RefCell<FxHashMap<u64, Rc<Client>>>,
    /// The usage of connections that have closed or changed their names since the last scrape.
    uncollected: RefCell<Tallies>,
}

/// Users are tallied apart from clients, so that a user with many client ids still has a total.
#[derive(Default)]
pub struct Tallies {
    pub users: Tally<Arc<str>>,
    pub clients: Tally<ClientName>,
}

impl Clients {
    /// `lag_threshold` is the time over which the client's throttling is judged.
    pub fn connect(&self, connection: u64, address: IpAddr, lag_threshold: Duration) -> Rc<Client> {
        let client = Rc::new(Client::new(connection, address, lag_threshold));
        self.by_connection.borrow_mut().insert(connection, client.clone());
        client
    }

    pub fn disconnect(&self, connection: u64) {
        let client = self.by_connection.borrow_mut().remove(&connection);
        self.tally(client.and_then(|client| client.take_usage()));
    }

    /// Notes a request's names, and counts the request if it has a `user`, who has logged in. `bytes`
    /// is the size of its frame.
    pub fn count_request(
        &self,
        client: &Client,
        user: Option<&str>,
        client_id: &[u8],
        bytes: usize,
    ) {
        self.tally(client.count_request(user, client_id, bytes));
    }

    /// All usage since the last call.
    pub async fn take_usage(&self) -> Tallies {
        self.visit(|client| self.tally(client.take_usage())).await;
        self.uncollected.take()
    }

    pub async fn reports(&self) -> Vec<ClientReport> {
        let mut reports = Vec::new();
        self.visit(|client| reports.extend(client.report())).await;
        reports
    }

    /// Calls `look` for each client, and lets the shard serve requests in between.
    async fn visit(&self, mut look: impl FnMut(&Client)) {
        let clients = Vec::from_iter(self.by_connection.borrow().values().cloned());
        for client in clients {
            look(&client);
            consume_budget().await;
        }
    }

    fn tally(&self, usage: Option<(ClientName, Usage)>) {
        if let Some((name, usage)) = usage {
            let Tallies { users, clients } = &mut *self.uncollected.borrow_mut();
            users.add(name.user.clone(), usage);
            clients.add(name, usage);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::pin::pin;

    use futures_util::future::poll_immediate;

    use super::*;

    #[tokio::test]
    async fn a_walk_over_many_connections_makes_way_for_requests() {
        let clients = Clients::default();
        for connection in 0..1000 {
            let client = clients.connect(connection, Ipv4Addr::LOCALHOST.into(), Duration::MAX);
            clients.count_request(&client, Some("user"), b"id", 0);
        }
        let mut walk = pin!(clients.reports());
        assert!(poll_immediate(&mut walk).await.is_none());
        clients.disconnect(0);
        assert_eq!(walk.await.len(), 1000);
    }
}
