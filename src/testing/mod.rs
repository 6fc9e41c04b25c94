//! The seeded simulator and the fuzz targets. Neither is part of the daemon.

pub mod fuzz;
#[cfg(test)]
mod releases;
pub mod simulator;
