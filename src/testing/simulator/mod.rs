//! The real broker, less its sockets and threads, on a simulated disk and clock. Clients speak Kafka's
//! protocol to it, faults and crashes strike, and a model says what must be left. All of it follows
//! from a seed.
//!
//! `SEEDS=0..100000 cargo simulate no_seed` runs more seeds than the tests do.

#[cfg(test)]
mod long_polls;
mod machine;
#[cfg(test)]
mod model;
pub mod requests;

pub use self::machine::Machine;
#[cfg(test)]
use self::machine::Node;
