//! Tests of the coordinators alone, with a log in memory and a clock that moves only when told to.

mod fairness;
mod limits;
mod lost_records;
mod offsets;
mod pace;
mod patterns;
mod rig;
mod scale;
mod simulation;
mod throughput;
mod transactions;
