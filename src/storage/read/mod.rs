//! The read path. Batches come from the partition's tail if they are still there, and otherwise from
//! the segment file, where each is checked before it is served.

mod cold;
mod fetched;
mod indexes;
mod reader;
mod rebuild;
mod throttle;
mod time;

pub use self::fetched::{Fetched, ReadLimit};
pub use self::indexes::Indexes;
pub use self::reader::Reader;
pub use self::throttle::ReadThrottle;
pub use self::time::TimeSearch;
