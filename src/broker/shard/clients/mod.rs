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

    /// Counts a request of a client that has logged in. `bytes` is the size of its frame.
    pub fn count_request(&self, client: &Client, user: &str, client_id: &[u8], bytes: usize) {
        self.tally(client.count_request(user, client_id, bytes));
    }

    /// All usage since the last call.
    pub fn take_usage(&self) -> Tallies {
        self.by_connection.borrow().values().for_each(|client| self.tally(client.take_usage()));
        self.uncollected.take()
    }

    pub fn reports(&self) -> Vec<ClientReport> {
        self.by_connection.borrow().values().filter_map(|client| client.report()).collect()
    }

    fn tally(&self, usage: Option<(ClientName, Usage)>) {
        if let Some((name, usage)) = usage {
            let Tallies { users, clients } = &mut *self.uncollected.borrow_mut();
            users.add(name.user.clone(), usage);
            clients.add(name, usage);
        }
    }
}

impl Tallies {
    pub fn merge(&mut self, other: Self) {
        self.users.merge(other.users);
        self.clients.merge(other.clients);
    }
}
