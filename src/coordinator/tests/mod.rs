mod limits;
mod losses;
mod offsets;
mod pace;
mod patterns;
mod rig;
mod simulation;
mod transactions;
