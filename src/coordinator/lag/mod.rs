//! Why a group is behind.
//!
//! [`judge`] is a pure function from [`Facts`] about one group and one topic to [`Finding`]s. The
//! broker gathers the facts from its own state. Against other brokers, `sapwood group describe`
//! gathers those that Kafka's protocol shows, and leaves the others unknown.

mod facts;
mod finding;
mod judgement;
mod last_findings;
mod traffic;

#[cfg(test)]
mod tests;

pub use self::facts::*;
pub use self::finding::{Cause, Finding};
pub use self::judgement::{DEFAULT_THRESHOLD, judge, may_be_late};
pub use self::last_findings::{Findings, LastFindings};
pub use self::traffic::Traffic;
