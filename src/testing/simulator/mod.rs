//! The real broker, without its sockets and threads, on a simulated disk and clock.
//!
//! Clients speak Kafka's protocol to it while faults and crashes are injected, and a model checks
//! what is left. Every choice follows from a seed, so a failure replays exactly.
//! `model/restarts.rs` has the course of one seed.
//!
//! `SEEDS=0..100000 cargo simulate no_seed` runs more seeds than the tests do.

mod machine;
#[cfg(test)]
mod model;
// The fuzz targets use only some of these.
#[cfg_attr(not(test), allow(dead_code))]
pub mod requests;
#[cfg(test)]
mod scenarios;

pub use self::machine::{Machine, Node};
