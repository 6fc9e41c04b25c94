//! The real storage code on the simulated disk and clock.

mod damage;
mod formats;
mod model;
mod promises;
mod rig;
