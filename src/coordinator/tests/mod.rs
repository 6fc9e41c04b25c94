mod limits;
mod offsets;
mod pace;
mod rig;
mod simulation;
mod transactions;
