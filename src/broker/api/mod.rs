//! Kafka's requests: from a request's bytes to its response's. Nothing here touches a socket.
//!
//! Every request takes these steps, on the shard of its connection:
//!
//! 1. `server/connection.rs` reads the request, and calls [`handle`] in `dispatch.rs`.
//! 2. [`handle`] reads the header, checks that the client has logged in (`login.rs`), and picks the
//!    handler. A handler has the request's name: OffsetFetch's is `offset_fetch`.
//! 3. `IncomingRequest::accept` decodes the body, and applies the request's rule in
//!    `authorization/`.
//! 4. The handler does at once whatever the connection's later requests must find done, such as
//!    starting an append or creating a topic. Work on partitions goes to the shards that own them
//!    (`scatter.rs`), and work on groups and transactions to their coordinators.
//! 5. The handler returns a [`Reply`], a future that does the rest. The connection polls it once
//!    all earlier requests have been answered, and writes its [`Response`] to the socket.
//!
//! `produce.rs` follows a Produce from step 4 into storage.
//!
//! The log tells who changed what, and who was refused (`caller.rs`).
//!
//! A *frame* here is one request or response as it is on the wire, after its length. It has nothing
//! to do with the journal's frames.

mod admin;
mod api_versions;
mod authentication;
mod authorization;
mod caller;
mod context;
pub mod coordinator_router;
mod dispatch;
mod error_codes;
mod fetch;
mod find_coordinator;
mod groups;
mod list_offsets;
mod login;
mod metadata;
mod produce;
mod record_source;
mod remedies;
mod reply;
mod request;
mod scatter;
mod stopwatch;
mod throttle;
mod transactions;

pub use self::caller::Caller;
pub use self::context::{Context, PeerInfo, Services};
pub use self::dispatch::handle;
pub use self::login::{MAX_LOGIN_BYTES, SaslListener};
pub use self::record_source::RecordSource;
pub use self::reply::{Arrival, Disconnect, Egress, Reply, Response};
