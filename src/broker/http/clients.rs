//! The metrics of the busiest users and clients.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use tokio::time::Instant;

use super::page::Kind::Counter;
use super::page::{Family, Page, Value};
use crate::base::metrics::clients::{Busiest, ClientName, Usage};
use crate::broker::shard::{Inboxes, Shard, Tallies};

/// The metric for users, the one for clients, their help text, and how to read them.
type Column = (&'static str, &'static str, &'static str, fn(&Usage) -> Value<'static>);

#[rustfmt::skip]
const COLUMNS: [Column; 4] = [
    ("sapwood_user_received_bytes_total", "sapwood_client_received_bytes_total", "Bytes of requests.", |usage| usage.received_bytes.into()),
    ("sapwood_user_sent_bytes_total", "sapwood_client_sent_bytes_total", "Bytes of responses.", |usage| usage.sent_bytes.into()),
    ("sapwood_user_requests_total", "sapwood_client_requests_total", "Requests of all kinds.", |usage| usage.requests.into()),
    ("sapwood_user_throttled_seconds_total", "sapwood_client_throttled_seconds_total", "Time that connections were told to wait for their quota.", |usage| usage.throttled.as_secs_f64().into()),
];

/// The counters that last from one scrape to the next.
pub struct ClientMetrics {
    /// The shards send their tallies here, so that those of one that answers too late for a scrape
    /// are in the next.
    sender: Sender<Tallies>,
    receiver: Receiver<Tallies>,
    last_collected: Cell<Option<Instant>>,
    users: RefCell<Busiest<Arc<str>>>,
    clients: RefCell<Busiest<ClientName>>,
}

/// The counters at one scrape.
pub struct ClientTotals {
    users: Vec<(Arc<str>, Usage)>,
    clients: Vec<(ClientName, Usage)>,
}

impl Default for ClientMetrics {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        let (last_collected, users, clients) = Default::default();
        Self { sender, receiver, last_collected, users, clients }
    }
}

impl ClientMetrics {
    pub async fn collect(&self, inboxes: &Inboxes) -> ClientTotals {
        let sender = self.sender.clone();
        let hand_in =
            async move |shard: Rc<Shard>| _ = sender.send(shard.clients.take_usage().await);
        inboxes.gather_from_shards(hand_in).await;

        let mut all = Tallies::default();
        for Tallies { users, clients } in self.receiver.try_iter() {
            all.users.merge(users);
            all.clients.merge(clients);
        }
        let now = Instant::now();
        let elapsed = self.last_collected.replace(Some(now)).map(|then| now - then);
        let mut users = self.users.borrow_mut();
        let mut clients = self.clients.borrow_mut();
        users.add(all.users, elapsed);
        clients.add(all.clients, elapsed);
        ClientTotals { users: users.totals(), clients: clients.totals() }
    }
}

pub fn add_to(page: &mut Page, totals: &ClientTotals) {
    for (of_users, of_clients, help, value) in COLUMNS {
        for (user, usage) in &totals.users {
            page.add(Family(of_users, Counter, help), &[("user", (**user).into())], value(usage));
        }
        for (ClientName { user, id }, usage) in &totals.clients {
            let labels = [("user", (**user).into()), ("client_id", (**id).into())];
            page.add(Family(of_clients, Counter, help), &labels, value(usage));
        }
    }
}
