//! The real storage code on the simulated disk and clock.

mod append_times;
mod compaction;
mod damage;
mod faults;
mod formats;
mod promises;
mod repair;
mod retention;
mod rig;
mod syncs;
mod transactions;
