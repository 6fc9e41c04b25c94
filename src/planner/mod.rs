//! How many partitions a topic needs: each side's demand over what one partition sustains, and the
//! larger of the two.
//!
//! ```text
//! partitions = ceil(max(peak / ingress, avg × multiplier / egress))
//! multiplier = 1 + downtime / catch_up
//! ```
//!
//! The arithmetic is exact, and 1 MB is 10⁶ bytes.
//!
//! ```
//! use sapwood::planner::{Inputs, Side, plan};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut inputs = Inputs::new("2 MB/s".parse()?);
//! inputs.peak = Some("6 MB/s".parse()?);
//! let plan = plan(&inputs)?;
//! assert_eq!((plan.partitions, plan.limited_by), (100, Side::Consumer));
//! # Ok(())
//! # }
//! ```

// Nothing here does I/O or reads a clock. `formula` and `terms` are the public API, and `disk`
// sizes the disk. `history`, `capacity` and `floor` digest what a broker observes, and `advice`
// applies the formula and `disk` to that.

pub(crate) mod advice;
pub(crate) mod capacity;
pub(crate) mod costs;
pub(crate) mod disk;
pub(crate) mod exact;
pub(crate) mod figures;
pub(crate) mod floor;
pub(crate) mod forecast;
mod formula;
pub(crate) mod history;
pub(crate) mod hot_key;
pub(crate) mod sample;
pub(crate) mod stability;
pub(crate) mod syntax;
pub(crate) mod terms;

pub use formula::{Inputs, Plan, PlanError, Side, plan};
pub use syntax::ParseError;
pub use terms::{Multiplier, Rate};
