//! The real storage code on the simulated disk and clock.

mod append_times;
mod backups;
mod clock_jumps;
mod compaction;
mod damage;
mod faults;
mod first_sequences;
mod formats;
mod imports;
mod last_writes;
mod promises;
mod repair;
mod retention;
mod rig;
mod syncs;
mod time_look_ups;
mod transactions;
mod unreadable_batches;
