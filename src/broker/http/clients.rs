//! The metrics of the busiest users and clients.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;

use super::page::Kind::Counter;
use super::page::{Family, Page, Value};
use crate::base::metrics::clients::{Busiest, ClientName, Usage};
use crate::broker::shard::{Inboxes, Tallies};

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
#[derive(Clone, Default)]
pub struct ClientMetrics(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The shards put their tallies here themselves, so that those of one that answers too late for
    /// a scrape are in the next.
    handed_in: Tallies,
    last_collected: Option<Instant>,
    users: Busiest<Arc<str>>,
    clients: Busiest<ClientName>,
}

/// The counters at one scrape.
pub struct ClientTotals {
    users: Vec<(Arc<str>, Usage)>,
    clients: Vec<(ClientName, Usage)>,
}

impl ClientMetrics {
    pub async fn collect(&self, inboxes: &Inboxes) -> ClientTotals {
        let metrics = self.clone();
        let asking = inboxes.gather_from_shards(move |shard| {
            let tallies = shard.clients.take_usage();
            metrics.state().handed_in.merge(tallies);
        });
        asking.await;

        let state = &mut *self.state();
        let now = Instant::now();
        let elapsed = state.last_collected.replace(now).map(|then| now - then);
        let Tallies { users, clients } = std::mem::take(&mut state.handed_in);
        state.users.add(users, elapsed);
        state.clients.add(clients, elapsed);
        ClientTotals { users: state.users.totals(), clients: state.clients.totals() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
