//! Kafka's requests, a file for each family.
//!
//! [`handle`] does at once whatever later requests of the connection must find done: it starts
//! appends and changes topics. The rest waits in the [`Reply`], which is polled only when all
//! earlier ones have been answered.

mod admin;
mod call;
mod codes;
mod context;
mod coordinator;
pub mod coordinator_router;
mod dispatch;
mod fetch;
mod groups;
mod guard;
mod login;
mod metadata;
mod offsets;
mod produce;
mod reply;
mod scatter;
mod stopwatch;
mod throttle;
mod transactions;
mod versions;

pub use self::context::{Context, Peer, Services};
pub use self::dispatch::handle;
pub use self::login::{MAX_LOGIN_BYTES, Sasl};
pub use self::reply::{Arrival, Egress, Hangup, Reply, Response};
