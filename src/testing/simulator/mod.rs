//! The real broker, less its sockets and threads, on a simulated disk and clock. Clients speak Kafka's
//! protocol to it, faults and crashes strike, and a model says what must be left. All of it follows
//! from a seed.
//!
//! `SEEDS=0..100000 cargo simulate no_seed` runs more seeds than the tests do.

mod machine;
#[cfg(test)]
mod model;
pub mod requests;
#[cfg(test)]
mod scenarios;

pub use self::machine::Machine;
#[cfg(test)]
use self::machine::Node;
