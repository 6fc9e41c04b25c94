//! The real storage code on the simulated disk and clock.

mod compaction;
mod damage;
mod formats;
mod model;
mod promises;
mod retention;
mod rig;
