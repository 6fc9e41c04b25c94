//! The seeded simulator and the fuzz targets. Neither is part of the daemon.

pub mod fuzz;
pub mod simulator;
